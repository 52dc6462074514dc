"""From the detections of a day to the incidents that an analyst reads and judges."""

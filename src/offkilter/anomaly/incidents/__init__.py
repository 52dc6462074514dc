"""From the detectors' findings to the incidents that an analyst reads and judges."""

"""What detectors describe an incident with: its figures, its drivers and its wording."""

"""From forecast errors to p-values: noise distributions, scan statistics, their tails, and the fleet's calibration."""

"""Calibration within every group, by rising curves."""

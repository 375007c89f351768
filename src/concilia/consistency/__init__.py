"""Means, quantiles, intervals and calibration that hold on every group."""

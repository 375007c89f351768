"""Shrunk regression over overlapping groups, for any convex loss."""

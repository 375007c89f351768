"""Measure and settle the disagreement between equally good models."""

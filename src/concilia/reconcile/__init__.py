"""Settle the disagreement between models."""

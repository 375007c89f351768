"""Reconcile estimates of treatment effects, for which no label says which is right."""

"""Measure how far models disagree, and how far one model errs on each group."""

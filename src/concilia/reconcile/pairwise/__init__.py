"""Algorithm 1 (Reconcile), on one pair of models or on several in turn."""

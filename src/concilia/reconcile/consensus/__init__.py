"""Consensus: a blend of the models, then patches where one of them knows better."""

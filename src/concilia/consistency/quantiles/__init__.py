"""The right quantile, and intervals that cover, in every group."""

"""The right mean in every group."""

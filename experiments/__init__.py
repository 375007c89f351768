"""The experiments of Behzad et al. (2025), and the data and models that they share."""

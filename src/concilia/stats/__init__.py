"""Statistics that add up over blocks: moments, quantiles, noise, intervals, samples and ties."""

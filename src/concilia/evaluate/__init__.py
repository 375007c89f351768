"""Did a fit help? Typed results, measured on rows that the fit did not see."""

"""From group columns to levels, ranges and the groups that they form."""

"""A fitted model as a list of steps: replaying it, explaining it and saving it."""

"""The tests, in the folders of the package, and the naive references."""

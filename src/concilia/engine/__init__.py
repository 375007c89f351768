"""Blocks of rows and the three operations on them: in memory, streamed, or on Dask."""

"""The paper's public data sets, from their originals to one Parquet file each."""

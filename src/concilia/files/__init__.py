"""Tables as people really save them: CSV, Excel, Parquet and JSON Lines, in bounded memory."""

"""Tables as people really save them: CSV, Excel, Parquet and JSON Lines, in bounded memory."""

from concilia.data.files.table import Reading, TableFile, Written, open_file

__all__ = ["Reading", "TableFile", "Written", "open_file"]

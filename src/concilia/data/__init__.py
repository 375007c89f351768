"""From what users pass to checked blocks of rows, and the passes over them."""

"""From what users pass to checked columns with named roles."""

"""Arrays as the bytes of plain files: a module for each format."""

"""Records of a detector's geometry and of an exposure. Nothing here reads a file."""

"""Paths, and the directory, link or virtual file at each."""

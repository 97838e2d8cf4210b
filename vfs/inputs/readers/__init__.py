"""Readers that show the contents of one file as groups and variables."""

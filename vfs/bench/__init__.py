"""Timing runfs beside other ways to read the same data."""

"""Errors, limits, options and Linux calls, which every other package may use."""

"""Reads input files with bounded resources and timeouts, and only while they are unchanged."""

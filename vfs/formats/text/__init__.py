"""Rendering many numbers and strings as text at once."""

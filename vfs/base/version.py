"""The version of runfs."""

VERSION = "0.1.0"

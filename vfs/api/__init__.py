"""The tree as a Python library, and what the adapters to other engines share."""

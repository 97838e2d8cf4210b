"""The speed and memory targets of the project, each measured beside its peer."""

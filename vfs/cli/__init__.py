"""The runfs command: a module for each subcommand."""

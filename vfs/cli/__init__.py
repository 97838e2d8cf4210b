"""The `runfs` command and its subcommands."""

"""Variables and groups: what every input makes of its files, and all that the layers above know."""

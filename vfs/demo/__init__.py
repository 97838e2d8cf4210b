"""A small simulated European XFEL run, for trying runfs without data of one's own."""

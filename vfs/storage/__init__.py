"""Getting bytes out of input files: within bounds, with timeouts, and only while unchanged."""

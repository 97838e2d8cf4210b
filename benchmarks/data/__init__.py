"""Generated inputs, with functions that say what each position must hold."""

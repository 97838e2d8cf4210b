"""Arrays as a dtype, a shape and a way to read any range of their bytes."""

"""Ways in which files hold named arrays."""

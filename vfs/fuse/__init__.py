"""The FUSE adapter: translates the kernel's requests into calls on a tree."""

"""What the tests share: mounts, and writers of input files that know nothing of vfs."""

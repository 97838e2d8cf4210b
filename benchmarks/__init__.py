"""The developers' benchmarks of runfs. README.md in this directory says how to run them."""

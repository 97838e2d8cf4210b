"""Sets of files that a parallel code wrote, one for each rank, as one file."""

"""The rules for merging the output of each simulation code."""

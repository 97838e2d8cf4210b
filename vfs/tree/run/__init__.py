"""The part of the tree that shows a European XFEL run."""

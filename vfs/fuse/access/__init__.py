"""What a user other than the one who mounted may see of a tree."""

"""What the layers received, against what the loader gave."""

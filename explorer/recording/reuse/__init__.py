"""Whether a cached capture is of this model and this data."""

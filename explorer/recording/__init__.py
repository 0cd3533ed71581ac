"""A model and its batches, turned into rows for each layer."""

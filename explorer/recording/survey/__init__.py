"""A first look at a model: its layers, where each keeps its items and channels, and its token masks."""

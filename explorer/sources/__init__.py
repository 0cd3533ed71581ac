"""The three kinds of `Source`: a live model, a saved folder, and plain arrays."""

"""The NaN guard: it remembers each step's outputs, and names the layer where a bad loss began."""

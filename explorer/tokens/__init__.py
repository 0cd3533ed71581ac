"""A layer's tokens or patches as rows: where they lie in the input, which are chosen, and recording them."""

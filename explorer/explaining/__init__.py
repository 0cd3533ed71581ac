"""Heat maps: which parts of an item made the model score it as it did."""

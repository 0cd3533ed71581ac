"""What other libraries do to a state dict on saving, undone by their own code.

Each is imported only for a model that comes from it.
"""

"""Joining a training loop: the hooks on the model, phases and freezing."""

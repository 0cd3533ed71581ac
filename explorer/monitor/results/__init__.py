"""Keeping and showing what was measured: in memory, in the log, in TensorBoard and on the dashboard."""

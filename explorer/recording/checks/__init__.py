"""Checking captured rows against items that are run alone."""

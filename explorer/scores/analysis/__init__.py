"""Scores from arrays, a module a score. Nothing here knows of sessions, files or widgets.

`neighbors` and `distances` are (rows, k) arrays from a neighbor graph: nearest first, the row itself left out, and -1
with an infinite distance where there is none. Classes are codes from 0, and -1 stands for a missing one.
"""

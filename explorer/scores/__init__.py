"""Everything that is computed from a source's rows: neighbors, layouts and scores, cached and explained.

A score is one module. It starts with its arithmetic, which takes and returns arrays, and ends with the function that
`Study` calls. In the arithmetic, `neighbors` and `distances` are the arrays of a `Graph`, and classes are `Codes`.
"""

from explorer.scores.study import Study

__all__ = ["Study"]

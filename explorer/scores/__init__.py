"""Everything that is computed from a source's rows: neighbors, layouts and scores, cached and explained."""

from explorer.scores.study import Study

__all__ = ["Study"]

"""Arrays to coordinates: neighbor graphs, PCA, UMAP, t-SNE, and the alignment of one layout with another.

space = Space(points)
layout = space.layout(Settings.parse("umap", n_neighbors=30))
"""

from explorer.projection.alignment import align
from explorer.projection.graph import Graph
from explorer.projection.settings import METHODS, METRICS, Settings
from explorer.projection.space import Space

__all__ = ["METHODS", "METRICS", "Graph", "Settings", "Space", "align"]

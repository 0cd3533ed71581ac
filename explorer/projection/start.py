"""Where UMAP and t-SNE begin."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from explorer.projection.crew import Crew

_SMOOTHINGS = 40


def starting_places(
    outline: NDArray[np.float32], links: csr_matrix, random: np.random.Generator, crew: Crew
) -> NDArray[np.float32]:
    """The principal axes, smoothed along the graph, with a spread of about 1.

    Smoothing is the power iteration that ends in a spectral layout. Stopped early, it draws together clusters that
    PCA overlaps, and unlike a spectral layout it keeps the parts of a disconnected graph where PCA has them.
    """
    centered = outline - np.median(outline, axis=0).astype(np.float64)
    sizes = np.abs(centered).max(axis=1)
    # A few far rows must not squeeze the others into a dot.
    places = rough = np.clip(centered / (np.quantile(sizes, 0.75) or sizes.max() or 1), -4, 4).astype(np.float32)
    degrees = np.asarray(links.sum(axis=1), np.float32)
    for _ in range(_SMOOTHINGS):
        crew.check()
        places = 0.2 * places + 0.8 * (links @ places) / degrees
    # A small or well-mixed graph is smoothed down to a point, and then this trace of the axes is what remains.
    places = places + 0.02 * rough
    places -= places.mean(axis=0, dtype=np.float64)
    places /= places.std(axis=0).max() or 1
    return (places + random.normal(0, 1e-2, places.shape)).astype(np.float32)

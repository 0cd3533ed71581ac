"""Principal components in bounded memory.

The layer is read in blocks along its longer side, and the eigenvectors are found on its shorter side.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool, spans, thread_pool
from explorer.projection.layout import LayoutJob, copies_note
from explorer.projection.rows import BLOCK
from explorer.store import Arrays

Matrix = NDArray[np.float64]

_STAGE = "PCA"
_DIRECT_SIDE = 768
_KRYLOV_WIDTH = 16
_KRYLOV_PASSES = 40
_TOLERANCE = 1e-6


def layout(job: LayoutJob) -> Arrays:
    rows = np.flatnonzero(job.finite)
    with thread_pool(job.progress) as pool:
        scores, shares = principal_components(job.points, rows, job.settings.n_components, pool)
    rank, note = np.count_nonzero(shares), ""
    if rank == 0:
        note = copies_note(len(rows), 1, "euclidean")
    elif rank < len(shares):
        note = f"The rows vary in only {('one direction', 'two directions')[rank - 1]}."
    if np.abs(scores).max() > np.finfo(np.float32).max:
        scores, note = scores * 1e-10, f"{note} The axes are in units of 1e10."
    return {**job.result(scores, note), "explained_variance": shares}


def principal_components(
    points: NDArray[np.float32], rows: NDArray[np.intp], count: int, pool: ThreadPool
) -> tuple[Matrix, Matrix]:
    """The scores of the given rows, and each component's share of the variance.

    As in scikit-learn, a component's largest loading is positive. Components past the data's rank are zero.
    """
    from scipy.linalg import eigh

    pool.report(_STAGE, 0)
    features = points.shape[1]
    tall = len(rows) >= features
    side = min(len(rows), features)
    row_spans = spans(len(rows), BLOCK // features)
    mean = pool.total(lambda span: points[rows[span]].sum(axis=0, dtype=np.float64), row_spans) / len(rows)
    blocks = spans(max(len(rows), features), max(32, BLOCK // side))
    energies = np.zeros(max(len(rows), features))

    def read(span: slice) -> Matrix:
        return points[rows[span]] - mean if tall else (points[rows, span] - mean[span]).T

    def moments(product: Callable[[Matrix], Matrix]) -> Matrix:
        return pool.total(lambda span: product(read(span)), blocks)

    if side <= _DIRECT_SIDE:
        top = (max(0, side - count), side - 1)
        variances, vectors = eigh(moments(lambda block: block.T @ block), subset_by_index=top)
    else:
        variances, vectors = _krylov(lambda basis: moments(lambda block: block.T @ (block @ basis)), side, count, pool)
    real = variances > 1e-13 * variances[-1]
    variances, vectors = variances[real][::-1], np.ascontiguousarray(vectors[:, real][:, ::-1])

    pool.report(_STAGE, 0.9)
    across = np.empty((len(energies), len(variances)))

    def project(span: slice) -> None:
        block = read(span)
        across[span], energies[span] = block @ vectors, np.einsum("ij,ij->i", block, block)

    pool.each(project, blocks)
    scores, loadings = (across, vectors) if tall else (vectors * np.sqrt(variances), across)
    missing = count - len(variances)
    return np.pad(scores * _signs(loadings), [(0, 0), (0, missing)]), np.pad(variances / energies.sum(), (0, missing))


def _signs(loadings: Matrix) -> Matrix:
    sizes = np.abs(loadings)
    # Of loadings that tie but for rounding, the first decides.
    deciding = (sizes >= (1 - 1e-6) * sizes.max(axis=0)).argmax(axis=0)
    return np.sign(loadings[deciding, np.arange(loadings.shape[1])])


def _krylov(times: Callable[[Matrix], Matrix], side: int, count: int, pool: ThreadPool) -> tuple[Matrix, Matrix]:
    """The top eigenpairs, in rising order, by block Lanczos, which needs few passes over the layer."""
    basis = images = np.empty((side, 0))
    block = np.random.default_rng(0).standard_normal((side, _KRYLOV_WIDTH))
    for done in range(_KRYLOV_PASSES):
        pool.report(_STAGE, 0.9 * done / _KRYLOV_PASSES)
        # Data of low rank leaves only rounding noise in the block, which takes repeats to make orthogonal.
        for _ in range(3):
            block = np.linalg.qr(block - basis @ (basis.T @ block)).Q
        basis, block = np.hstack([basis, block]), times(block)
        images = np.hstack([images, block])
        values, mixes = np.linalg.eigh(basis.T @ images)
        values, mixes = values[-count:], mixes[:, -count:]
        vectors = basis @ mixes
        residuals = np.linalg.norm(images @ mixes - vectors * values, axis=0)
        if (residuals <= _TOLERANCE * values + 1e-13 * values[-1]).all():
            break
    return values, vectors

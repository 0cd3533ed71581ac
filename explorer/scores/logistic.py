"""Multinomial logistic regression with scikit-learn's default penalty, by preconditioned L-BFGS in float32.

A profile fits one for every layer, in a thread that must stop when asked, which scikit-learn's fit cannot. Activations
have a few dominant directions, which slow plain L-BFGS, so those are damped. The products run in a thread pool, because
BLAS's own threads spin between small calls and crawl on a machine that is training.
"""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from explorer.base.threads import ThreadPool
from explorer.projection.rows import Floats, row_blocks

MAX_STEPS = 25
_TOLERANCE = 1e-4
_HISTORY = 6
_BLOCK_VALUES = 1 << 21
_DAMPED_DIRECTIONS = 64


def fit_logistic(features: Floats, classes: NDArray[np.intp], pool: ThreadPool) -> Floats:
    """Weights (classes, features) that nearly minimize the summed cross-entropy plus half their squared length."""
    weights = np.zeros((classes.max() + 1, features.shape[1]), np.float32)
    logits = np.zeros((len(weights), len(features)), np.float32)
    precondition = _preconditioner(features)
    history: deque[tuple[Floats, Floats]] = deque(maxlen=_HISTORY)

    blocks = row_blocks(len(features), features.shape[1] + len(weights), _BLOCK_VALUES)

    def forward(weights: Floats) -> Floats:
        result = np.empty_like(logits)
        pool.each(lambda rows: np.copyto(result[:, rows], (features[rows] @ weights.T).T), blocks)
        return result

    def backward(errors: Floats) -> Floats:
        return pool.total(lambda rows: errors[:, rows] @ features[rows], blocks)

    loss, errors = _loss(logits, weights, classes)
    gradient = backward(errors)
    for done in range(MAX_STEPS):
        pool.report("Fitting a probe", done / MAX_STEPS)
        step = -_newton_step(gradient, history, precondition)
        # Logits are linear in the weights, so trying a shorter step needs no further pass over the features.
        shift = forward(step)
        for _ in range(30):
            new_loss, errors = _loss(logits + shift, weights + step, classes)
            if new_loss <= loss + 1e-4 * np.vdot(gradient, step):
                break
            step *= 0.5
            shift *= 0.5
        else:
            break
        weights += step
        logits += shift
        if loss - new_loss <= _TOLERANCE * new_loss and done >= _HISTORY:
            break
        new_gradient = backward(errors) + weights
        change = new_gradient - gradient
        if np.vdot(step, change) <= 0:
            break
        history.append((step, change))
        loss, gradient = new_loss, new_gradient
    return weights


def _loss(logits: Floats, weights: Floats, classes: NDArray[np.intp]) -> tuple[float, Floats]:
    """The objective, and its gradient with respect to the logits."""
    truth = classes, np.arange(len(classes))
    errors = logits - logits.max(axis=0)
    loss = np.vdot(weights, weights) / 2 - errors[truth].sum(dtype=np.float64)
    # The floor keeps out subnormal numbers, which slow a matrix product many times over.
    np.exp(np.maximum(errors, -40, out=errors), out=errors)
    totals = errors.sum(axis=0)
    errors /= totals
    errors[truth] -= 1
    return float(loss + np.log(totals).sum(dtype=np.float64)), errors


def _preconditioner(features: Floats) -> Callable[[Floats], Floats]:
    """A rough inverse of the Hessian, from the leading principal directions of some of the rows."""
    sample = features[:: max(1, len(features) // 1000)]
    sketch = np.random.default_rng(0).standard_normal((min(_DAMPED_DIRECTIONS, *sample.shape), len(sample)), np.float32)
    basis = np.linalg.qr(((sketch @ sample @ sample.T) @ sample).T)[0]
    projected = (sample @ basis).astype(np.float64)
    variances, rotation = np.linalg.eigh(projected.T @ projected / len(sample))
    directions = (basis @ rotation).astype(np.float32)
    floor = max(variances[0], 0.02)
    damping = (1 - floor / np.maximum(variances, floor)).astype(np.float32)
    rate = float(4 / (floor * len(features)))
    return lambda gradient: rate * (gradient - (gradient @ directions * damping) @ directions.T)


def _newton_step(
    gradient: Floats, history: deque[tuple[Floats, Floats]], precondition: Callable[[Floats], Floats]
) -> Floats:
    """L-BFGS's two loops: the gradient times the inverse Hessian that the last steps imply."""
    result = gradient.copy()
    shares = []
    for step, change in reversed(history):
        shares.append(np.vdot(step, result) / np.vdot(step, change))
        result -= shares[-1] * change
    result = precondition(result)
    if history:
        step, change = history[-1]
        result *= np.vdot(step, change) / np.vdot(change, precondition(change))
    for (step, change), share in zip(history, reversed(shares), strict=True):
        result += (share - np.vdot(change, result) / np.vdot(step, change)) * step
    return result

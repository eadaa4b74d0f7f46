"""A Gaussian process over configs that learns, a step at a time, which columns matter.

It is written out in NumPy because a proposal has milliseconds: a library's fit takes a hundred times that, and its
import alone is longer than the compiles that it would save.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tuner.search.members import Codes, Floats

_NOISE = 0.01
_STEP = 0.15


def scores(times: Floats, softness: float = 0.1) -> Floats:
    """Times as standardised log ranks. A cliff then misleads no more than a slope, and the fast end stands out.

    Failures, which are NaN or infinite, rank last. With less `softness`, the very fastest stand out more.
    """
    filled = np.where(np.isnan(times), np.inf, times)
    ordered = np.sort(filled)
    ranks = (np.searchsorted(ordered, filled, "left") + np.searchsorted(ordered, filled, "right") + 1) / 2
    logs = np.log(ranks + softness * len(times))
    return np.asarray((logs - logs.mean()) / (logs.std() or 1.0))


@dataclass(frozen=True)
class Fit:
    _scale: Floats
    _slopes: Floats
    _points: Floats
    _alpha: Floats
    _amplitude: float
    _inverse: Floats

    def predict(self, columns: Floats) -> tuple[Floats, Floats]:
        """The mean and the standard deviation."""
        cross = _covariance(columns, self._points, self._scale, self._slopes)[0]
        variance = 2 + (columns * columns) @ self._slopes - np.einsum("ij,ij->i", cross @ self._inverse, cross)
        return cross[:, : len(self._alpha)] @ self._alpha, np.sqrt(self._amplitude * variance.clip(min=1e-6))


class Surrogate:
    def __init__(self, groups: Codes, weights: Floats, slopes: Floats) -> None:
        self._groups, self._slopes = groups, slopes.astype(np.float32)
        self._first = np.log(weights)
        self._log_weights = self._first.copy()

    def fit(self, columns: Floats, targets: Floats) -> Fit:
        """Rows of `columns` past the last target are in flight: they shrink the deviation, but move no mean."""
        count = len(targets)
        scale = np.exp(self._log_weights[self._groups] / 2).astype(np.float32)
        covariance, similarity = _covariance(columns, columns, scale, self._slopes)
        covariance = covariance + _NOISE * np.eye(len(columns))
        known = np.linalg.inv(covariance[:count, :count])
        alpha = known @ targets
        amplitude = float(targets @ alpha + 3) / (count + 3)

        # One step up the marginal likelihood, pulled back toward the first weights.
        pull = (known - np.outer(alpha, alpha) / amplitude) * similarity[:count, :count] ** 2
        scaled = columns[:count] * scale
        gradient = np.bincount(self._groups, pull.sum(axis=1) @ scaled**2 - ((pull @ scaled) * scaled).sum(axis=0))
        self._log_weights += _STEP * (gradient - (self._log_weights - self._first)).clip(-3, 3)

        inverse = known if count == len(columns) else np.linalg.inv(covariance)
        return Fit(scale, self._slopes, columns, alpha, amplitude, inverse)


def _covariance(left: Floats, right: Floats, scale: Floats, slopes: Floats) -> tuple[Floats, Floats]:
    """A rational-quadratic similarity, linear effects and a constant. Also gives the similarity alone."""
    a, b = left * scale, right * scale
    distances = (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T
    similarity = 1 / (1 + distances)
    return similarity + (left * slopes) @ right.T + 1, similarity

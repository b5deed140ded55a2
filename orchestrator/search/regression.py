"""A Bayesian regression of each cell's shifts on features of the samples, in which nearby cells behave alike.

A cell's shift on a sample is its scale times (features @ weights + noise). Its weights are the sum of a Gaussian
process over layers and log alphas, and a part of its own.
"""

from dataclasses import dataclass

import numpy as np

from orchestrator.search.board import Counts, Floats, Indices

LAYER_REACH = 1.2  # the process's length scales
LOG_ALPHA_REACH = 1.2
COMMON = 0.3  # the variance of a weight that all cells share, that nearby ones share, and that is a cell's own
NEARBY = 0.6
OWN = 0.25
MOST_ANCHORS = 200  # cells through which the process is approximated
MOST_COMPONENTS = 30
NOISE = 0.5  # as a share of a cell's scale, before its own shifts say otherwise
LEAST_NOISE = 0.03
RIDGE = 0.5
PRIOR_SAMPLES = 4  # how many shifts a guess at a scale or a noise is worth


def cell_basis(layers: Floats, alphas: Floats) -> Floats:
    """Return [cells, components], whose product with its own transpose is about the covariance between cells."""
    anchors = np.linspace(0, len(layers) - 1, min(len(layers), MOST_ANCHORS)).astype(int)
    log_alphas = np.log(np.abs(np.where(alphas == 0, np.nan, alphas)))
    distances = ((layers[:, None] - layers[anchors]) / LAYER_REACH) ** 2
    distances += ((log_alphas[:, None] - log_alphas[anchors]) / LOG_ALPHA_REACH) ** 2
    is_same_sign = (alphas[:, None] < 0) == (alphas[anchors] < 0)
    covariance = is_same_sign * (COMMON + NEARBY * np.nan_to_num(np.exp(-distances / 2)))
    variances, components = np.linalg.eigh(covariance[anchors])
    largest = np.flatnonzero(variances > 1e-6)[-MOST_COMPONENTS:]
    return covariance @ components[:, largest] / np.sqrt(variances[largest])


@dataclass(frozen=True)
class Fit:
    """The posterior, in the units of the shifts."""

    weights: Floats  # [cells, features]
    covariance: Floats  # [cells, features, features]
    noise: Floats  # [cells]: a variance

    def variance_along(self, gradients: Floats, cells: slice) -> Floats:
        """The variance of each cell's weights times its own gradient."""
        variances: Floats = np.einsum("ci,cij,cj->c", gradients, self.covariance[cells], gradients)
        return variances.clip(0)


def fit(rows: Indices, features: Floats, shifts: Floats, basis: Floats, least_scale: float) -> Fit:
    """Each observed shift has the row of its cell, and the features of its sample."""
    counts = np.bincount(rows, minlength=len(basis))
    scales = _scales(by_cell(rows, shifts**2, len(basis)), counts, basis, least_scale)
    shifts = shifts / scales[rows]
    grams = by_cell(rows, features[:, :, None] * features[:, None, :], len(basis))
    moments = by_cell(rows, features * shifts[:, None], len(basis))

    noise = np.full(len(basis), NOISE**2)
    for _ in range(2):
        weights, covariance = _posterior(grams / noise[:, None, None], moments / noise[:, None], basis)
        residuals = shifts - (weights[rows] * features).sum(axis=1)
        squares = by_cell(rows, residuals**2, len(basis)) + np.einsum("cij,cij->c", grams, covariance)
        usual = squares.sum() / max(len(rows), 1)
        noise = (squares + PRIOR_SAMPLES * usual) / (counts + PRIOR_SAMPLES) + LEAST_NOISE**2
    return Fit(weights * scales[:, None], covariance * scales[:, None, None] ** 2, noise * scales**2)


def by_cell(rows: Indices, values: Floats, cells: int) -> Floats:
    sums = np.zeros((cells, *values.shape[1:]))
    np.add.at(sums, rows, values)
    return sums


def _scales(squares: Floats, counts: Counts, basis: Floats, least: float) -> Floats:
    """Each cell's root mean square shift, drawn towards that of its neighbours."""
    logs = np.log(squares / counts.clip(1) + least**2)
    variances: Floats = (squares + PRIOR_SAMPLES * np.exp(_smoothed(logs, counts, basis))) / (counts + PRIOR_SAMPLES)
    return np.sqrt(variances + least**2)


@dataclass(frozen=True)
class Rates:
    mean: Floats  # [cells]
    variance: Floats


def rates(rows: Indices, hits: Floats, basis: Floats, least: float, prior_samples: float) -> Rates:
    """Estimate each cell's rate of hits. Its prior is its neighbours' rate, or `least` if that is more."""
    counts = np.bincount(rows, minlength=len(basis))
    sums = by_cell(rows, hits, len(basis))
    priors = _smoothed(sums / counts.clip(1), counts, basis).clip(least, 1)
    means = (sums + prior_samples * priors) / (counts + prior_samples)
    return Rates(means, means * (1 - means) / (counts + prior_samples + 1))


def _smoothed(values: Floats, counts: Counts, basis: Floats) -> Floats:
    """Fit one value for each cell by ridge regression, trusting it by the samples behind it."""
    trust = counts.clip(max=PRIOR_SAMPLES)
    mean = values @ trust / max(trust.sum(), 1)
    weighted = basis.T * trust
    ridge = RIDGE * np.eye(basis.shape[1])
    smooth: Floats = mean + basis @ np.linalg.solve(weighted @ basis + ridge, weighted @ (values - mean))
    return smooth


def _posterior(grams: Floats, moments: Floats, basis: Floats) -> tuple[Floats, Floats]:
    """Integrate out each cell's own part, solve for the process, and put the two together."""
    cells, size = moments.shape
    components = basis.shape[1]
    own_variance = (OWN + (COMMON + NEARBY - (basis**2).sum(axis=1)).clip(0))[:, None, None]
    alone = np.linalg.inv(grams + np.eye(size) / own_variance)  # the covariance if the process were known
    pull = alone / own_variance  # of the process on the weights

    pairs = (basis[:, :, None] * basis[:, None, :]).reshape(cells, -1)
    evidence = ((np.eye(size) - pull) / own_variance).reshape(cells, -1)
    precision = (pairs.T @ evidence).reshape(components, components, size, size).swapaxes(1, 2)
    joint = np.linalg.inv(precision.reshape(components * size, -1) + np.eye(components * size))
    coefficients = joint @ (basis.T @ _times(pull, moments)).ravel()

    process = basis @ coefficients.reshape(components, size)
    by_pair = joint.reshape(components, size, components, size).swapaxes(1, 2).reshape(components**2, -1)
    process_covariance = (pairs @ by_pair).reshape(cells, size, size)
    return _times(alone, moments) + _times(pull, process), alone + pull @ process_covariance @ pull


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]

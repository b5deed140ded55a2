"""Linear probe: the unit normal of the plane that parts anchor tokens from control tokens."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

from steering.vectors.methods import Activations, Floats, unit


@threadpool_limits.wrap(1)  # so that the vector is the same on any number of cores
def direction(layer: Activations, seed: int) -> Floats:
    # There are fewer tokens than dimensions, so the probe works in the first K/2 components, for K sentences.
    pca = PCA(min(max(1, layer.sentences // 2), *layer.states.shape), svd_solver="full")
    points = pca.fit_transform(layer.states.astype(np.float64))
    # One common scale makes the penalty mean the same at every layer and in every model, and keeps all angles.
    probe = LogisticRegression(max_iter=1000, random_state=seed).fit(points / points.std(), layer.is_anchor)
    return unit(probe.coef_[0] @ pca.components_)

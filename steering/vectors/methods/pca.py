"""PCA: the first principal component of the states, each less its pair's mean. It points to the positive side."""

import numpy as np
from threadpoolctl import threadpool_limits

from steering.errors import InputError
from steering.vectors.methods import Activations, Floats, unit


@threadpool_limits.wrap(1)  # so that the vector is the same on any number of cores
def direction(layer: Activations, seed: int) -> Floats:
    # Less their mean, a pair's states are plus and minus half their difference. So the differences give the component.
    differences = []
    for number in range(layer.sentences):
        own = layer.sentence == number
        positive = layer.states[own & layer.is_anchor]
        negative = layer.states[own & ~layer.is_anchor]
        if len(positive) and len(negative):
            differences.append(positive.mean(axis=0, dtype=np.float64) - negative.mean(axis=0, dtype=np.float64))
    if not differences:
        raise InputError("pca needs pairs, or sentences that have both an anchor and other words")
    _, _, components = np.linalg.svd(differences, full_matrices=False)
    along = np.array(differences) @ components[0]
    majority = np.sign(along).sum() or along.sum()
    return unit(-components[0] if majority < 0 else components[0])

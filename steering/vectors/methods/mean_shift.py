"""Mean shift: from the mean control token to the mean anchor token, at its natural length."""

from steering.vectors.methods import Activations, Floats


def direction(layer: Activations, seed: int) -> Floats:
    return layer.states[layer.is_anchor].mean(axis=0) - layer.states[~layer.is_anchor].mean(axis=0)

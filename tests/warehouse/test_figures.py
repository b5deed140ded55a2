from itertools import product
from types import SimpleNamespace

import numpy as np
from matplotlib.textpath import TextPath

from warehouse.report.figures.gains import NUMBER_SIZE, heat_maps

PLACE = {
    "study": "s",
    "model": "m",
    "dataset": "d",
    "concept": "c",
    "method": "probe",
    "params": "{}",
    "target": "text",
}


def test_a_heat_map_writes_each_gain_at_its_layer_and_alpha():
    cells = product([5, 9], [0.1, 1.0])
    rows = [
        SimpleNamespace(**PLACE, cell_id=0, layer=layer, alpha=alpha, gain=gain)
        for (layer, alpha), gain in zip(cells, [4.1, -0.5, None, 2.0], strict=True)
    ]
    [(_, _, figure)] = heat_maps(rows, entries=[])
    [numbers] = figure.axes[0].collections
    assert numbers.get_offsets().tolist() == [[0, 0], [1, 0], [1, 1]]
    assert numbers.get_facecolors()[:, 0].tolist() == [1, 0, 0]  # white only on the darkest
    for outline, text in zip(numbers.get_paths(), ["+4.1", "-0.5", "+2.0"], strict=True):
        shifts = outline.vertices - TextPath((0, 0), text, size=NUMBER_SIZE).vertices
        assert np.allclose(shifts, shifts[0])

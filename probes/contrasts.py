"""The self-judgement directions, as coefficients on the rows: `direction = contrast @ activations`.

A contrast does not depend on the layer, and there is one for each weighting of the rows. So a
whole bootstrap of refitted directions is one matrix product.
"""

from collections.abc import Sequence

import numpy as np

from probescope.probes.arrays import Floats, Labels
from probescope.probes.quadrants import in_cells

# The coefficient on each mean. "AB" is the mean of those two cells' rows taken together.
DIRECTIONS = {
    "W_mix": {"A": 1.0, "D": -1.0},
    "W_meta": {"A": 0.5, "B": -0.5, "C": 0.5, "D": -0.5},
    "W_truth": {"A": 0.5, "B": 0.5, "C": -0.5, "D": -0.5},
    "W_oc": {"AB": 1.0, "CD": -1.0},
}


def mean_contrasts(names: Sequence[str], quadrants: Labels, weights: Floats) -> Floats:
    """(weightings, rows) -> (names, weightings, rows). NaN where a cell in use has no weight."""
    contrasts = np.empty((len(names), *weights.shape), np.float32)
    weights = weights.astype(np.float32, copy=False)
    for contrast, name in zip(contrasts, names, strict=True):
        members = np.array([in_cells(quadrants, cells) for cells in DIRECTIONS[name]], np.float32)
        totals = weights @ members.T
        totals[totals == 0] = np.nan
        coefficients = np.array(list(DIRECTIONS[name].values()), np.float32)
        np.matmul(coefficients / totals, members, out=contrast)
        contrast *= weights
    return contrasts

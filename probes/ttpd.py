"""Training of truth and polarity directions (Bürger, Hamprecht and Nadler, 2024)."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Ints
from probescope.probes.estimator import BinaryProbeEstimator, require_directions
from probescope.probes.logistic import fit_logistic
from probescope.probes.scaler import Scaler


class TTPD(BinaryProbeEstimator):
    """Logistic regression on two projections: a truth direction and a polarity direction.

    The truth direction, which is also the one steered, is the coefficient of t when activations
    are regressed on t and t * p (truth and polarity, as +-1). Rows of one polarity give no
    polarity direction, and `settings_["polarity_direction"]` is then False.
    """

    def fit(self, X: ArrayLike, y: ArrayLike, negated: ArrayLike | None = None) -> Self:
        """X is (rows, hidden size); y holds two classes; `negated` has a flag for each row."""
        rows, codes = self._training_rows(X, y)
        affirmative = _affirmative(negated, codes)
        both_polarities = bool(affirmative.min() < affirmative.max())
        scaler = Scaler.fit(rows)
        z = scaler.transform(rows)

        truth, polarity = 2.0 * codes - 1, 2.0 * affirmative - 1
        design = np.column_stack([truth, truth * polarity] if both_polarities else [truth])
        directions = np.einsum("i,ij->j", np.linalg.pinv(design)[0], z)[None]
        require_directions(directions)
        steer = directions * scaler.scale
        if both_polarities:
            directions = np.vstack([directions, fit_logistic(z, affirmative)[0]])

        # Z-scored, so that the penalty does not depend on the lengths of the two directions.
        projections = z @ directions.T.astype(z.dtype)
        spread = Scaler.fit(projections)
        mix, bias = spread.fold(*fit_logistic(spread.transform(projections), codes))
        self._set_probe(scaler, mix @ directions, bias, steer=steer)
        self.settings_ = {"polarity_direction": both_polarities}
        return self


def _affirmative(negated: ArrayLike | None, codes: Ints) -> Ints:
    if negated is None:
        return np.ones_like(codes)
    flags = np.asarray(negated)
    if flags.shape != codes.shape or not np.isin(flags, (0, 1)).all():
        raise NotEstimableError("`negated` does not fit the rows; give True or False for each.")
    affirmative = 1 - flags.astype(np.intp)
    if (affirmative == codes).all() or (affirmative != codes).all():
        raise NotEstimableError(
            "Negation alone gives the label, so truth cannot be told from polarity; "
            "add true and false rows of the same polarity."
        )
    return affirmative

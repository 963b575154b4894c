"""Least squares on a few columns, refitted under many row weightings at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from probescope.probes.arrays import Bools, Floats, Ints

_RANK_TOLERANCE = 1e-10


@dataclass(frozen=True)
class WeightedRegression:
    """What the design and the weights alone decide, so that each further outcome is cheap.

    An outcome is (rows,), or (weightings, rows) where each weighting has its own.
    """

    design: Floats  # (rows, columns)
    weights: Floats  # (weightings, rows)
    inverse: Floats  # (weightings, columns, columns): the pseudo-inverse of the normal matrix
    rank: Ints  # (weightings,)

    @classmethod
    def on(cls, design: Floats, weights: Floats) -> Self:
        """With no intercept added: (rows, columns) and (weightings, rows)."""
        normal = np.tensordot(weights, design[:, :, None] * design[:, None, :], axes=1)
        return cls(
            design,
            weights,
            np.linalg.pinv(normal, rtol=_RANK_TOLERANCE, hermitian=True),
            np.linalg.matrix_rank(normal, rtol=_RANK_TOLERANCE, hermitian=True),
        )

    @classmethod
    def on_covariates(cls, covariates: Floats, weights: Floats) -> Self:
        """With an intercept. Columns are standardised, lest their units decide the rank."""
        varying = covariates[:, np.ptp(covariates, axis=0) != 0]
        scaled = (varying - varying.mean(axis=0)) / varying.std(axis=0)
        return cls.on(np.column_stack([np.ones(len(covariates)), scaled]), weights)

    def residuals(self, outcome: Floats) -> Floats:
        """(weightings, rows). Unlike coefficients, these are unique when columns are collinear."""
        return outcome - self.solve(outcome) @ self.design.T

    def coefficients(self, outcome: Floats) -> Floats:
        """(columns, weightings); NaN where the design is singular."""
        return np.where(self.singular, np.nan, self.solve(outcome).T)

    def contrast(self, column: int) -> Floats:
        """(weightings, rows): what turns any outcome into one column's coefficient."""
        contrast = self.inverse[:, column] @ self.design.T * self.weights
        return np.where(self.singular[:, None], np.nan, contrast)

    @property
    def singular(self) -> Bools:
        """(weightings,): whether the columns are collinear."""
        singular: Bools = self.rank < self.design.shape[1]
        return singular

    def solve(self, outcome: Floats) -> Floats:
        """(weightings, columns); where the design is singular, the solution of least norm."""
        if outcome.ndim == 1:
            moments = self.weights @ (self.design * outcome[:, None])
        else:
            moments = (self.weights * outcome) @ self.design
        solution: Floats = np.einsum("wij,wj->wi", self.inverse, moments)
        return solution

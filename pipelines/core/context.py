"""What a stage is given, and what it gives back."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.examples import Domain, StatementSet
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.study import Study

T = TypeVar("T")

# Rows to append, by table name. A column that is left out, None or NaN is stored as NULL.
Tables: TypeAlias = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Context:
    study: Study
    datasets: Mapping[str, StatementSet]
    domains: Mapping[str, Domain]
    optional_model: CachedModel | None  # None when an answer log is all there is
    progress: Progress
    published: Run  # the tables of the earlier stages
    _memo: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def model(self) -> CachedModel:
        if self.optional_model is None:
            raise ProbescopeError("This step needs a model. Name one with --model.")
        return self.optional_model

    @property
    def layers(self) -> tuple[int, ...]:
        return self.study.layers or tuple(range(self.model.n_layers))

    def rng(self, *purpose: object) -> np.random.Generator:
        return seeded(self.study.seed, *purpose)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """Share a value between stages. A resumed run makes it again, from the cache."""
        if key not in self._memo:
            self._memo[key] = make()
        return cast(T, self._memo[key])


@dataclass(frozen=True)
class Stage:
    """A step of a run. Its tables are published together, or not at all."""

    name: str
    title: str
    compute: Callable[[], Tables]

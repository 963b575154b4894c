"""What a stage is given, and what it gives back."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import pandas as pd

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.core.backend import Backend, LanguageModel
from probescope.pipelines.core.examples import Domain, StatementSet
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.study import Study

T = TypeVar("T")

# Rows to append, by table name. A column that is left out, None or NaN is stored as NULL.
Tables: TypeAlias = Mapping[str, pd.DataFrame]


def _in_turn(job: Callable[[Any], T], items: Sequence[Any]) -> Iterator[tuple[Any, T]]:
    return ((item, job(item)) for item in items)


@dataclass(frozen=True)
class Context:
    """A study with its data read and its backend found."""

    study: Study
    datasets: Mapping[str, StatementSet]
    domains: Mapping[str, Domain]
    optional_backend: Backend | None  # None when an answer log is all there is
    progress: Progress
    optional_run: Run | None = None  # None when the results stay in memory
    # Gives each item with the job's result for it, as they finish, here or on a cluster.
    map_jobs: Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[tuple[Any, Any]]] = _in_turn
    answer_folder: Path | None = None  # keeps sampled answers where a lost cache cannot take them
    finished_stages: set[str] = field(default_factory=set)  # when the run was resumed
    _memo: dict[Hashable, Any] = field(default_factory=dict)

    @property
    def backend(self) -> Backend:
        return _required(self.optional_backend)

    @cached_property
    def optional_model(self) -> LanguageModel | None:
        """The backend, if it is a language model."""
        return self.optional_backend if isinstance(self.optional_backend, LanguageModel) else None

    @property
    def model(self) -> LanguageModel:
        return _required(self.optional_model)

    @property
    def published(self) -> Run:
        """The tables of the earlier stages."""
        assert self.optional_run is not None
        return self.optional_run

    @property
    def layers(self) -> tuple[int, ...]:
        return self.study.layers or tuple(range(self.backend.n_layers))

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


def _required(backend: T | None) -> T:
    if backend is None:
        raise ProbescopeError("This step needs a model. Name one with --model.")
    return backend

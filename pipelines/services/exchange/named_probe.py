"""A probe of any origin, checked against a model, and with how its user wants it read."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from probescope.db.reader import RunInfo
from probescope.errors import NotEstimableError, ProbescopeError
from probescope.files import digest
from probescope.pipelines.core.layer_names import Numbering
from probescope.pipelines.core.probe import Pooling, Probe
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.in_memory import fitted_texts
from probescope.pipelines.services.exchange.directions import Imported, ImportedDirection
from probescope.pipelines.services.exchange.functions import read_probe
from probescope.pipelines.services.exchange.probe_file import text_digest
from probescope.pipelines.services.exchange.stated import LayerChoice
from probescope.probes.arrays import Floats
from probescope.probes.bags import Bags

_POOLS: dict[str, Pooling] = {
    "last": "last_token",
    "mean": "mean",
    "max": "bag",
    "own": "attention",
}


@dataclass(frozen=True)
class NamedProbe:
    """A `Probe`, with where it comes from and how its user wants it read."""

    probe: Probe
    name: str
    fitted_on: frozenset[str] = frozenset()  # by `text_digest`; empty when unknown
    source: str | None = None  # these three are known only of a run's own directions
    rule: str | None = None
    head_of: str | None = None
    users_texts: frozenset[str] = frozenset()  # those of `fitted_on` that the user gave
    pool: Pooling | None = None  # in place of its own
    sign: int = 1  # -1 where a higher score means false
    notes: tuple[str, ...] = ()  # what had to be assumed
    span: str | None = None  # at which it reads transcripts, where that is known

    @property
    def layer(self) -> int:
        return self.probe.layer

    @property
    def default_name(self) -> str:
        return "-".join(filter(None, (self.name, self.source, self.rule, f"L{self.layer}")))

    @property
    def statement_pooling(self) -> Pooling:
        return self.pool or self.probe.pooling

    @property
    def answer_pooling(self) -> Pooling:
        """A direction that was fitted on a statement's highest token reads an answer's last."""
        own = self.probe
        highest = isinstance(own, ImportedDirection) and own.pooling == "bag" and not self.span
        return self.pool or ("last_token" if highest else own.pooling)

    @property
    def score_notes(self) -> list[str]:
        """Which score it gives, if it is one of our probes with several heads."""
        own = self.probe
        if not isinstance(own, ImportedDirection):
            return []
        if own.whole and len(own.whole.heads) > 1:
            return ["The score is the log-odds of true over false, from heads pooled one by one."]
        one_head = (
            f"The score is the is-{own.head} head alone. A run tests the log-odds of all the "
            "probe's heads, which can rank rows differently."
        )
        return [one_head] if own.head else []

    def direction(self) -> ImportedDirection:
        """Pointing toward true."""
        own, sign = self.probe, self.sign
        if not isinstance(own, ImportedDirection):
            raise NotEstimableError(f"This takes a direction, and '{self.name}' has none.")
        intercept = own.intercept and sign * own.intercept
        readout, steer = sign * own.readout, sign * own.steer
        return replace(own, readout=readout, steer=steer, intercept=intercept, whole=None)

    def fingerprint(self, hidden_size: int) -> str:
        """Of its vectors, or else of its scores on fixed ones. How it is read does not count."""
        own = self.probe
        if isinstance(own, ImportedDirection):
            values = np.array([own.readout, own.steer], np.float32)
        else:
            fixed = Bags.singletons(np.random.default_rng(0).normal(size=(8, hidden_size)))
            values = own.score(fixed)[own.pooling].logits.astype(np.float32)
        return digest(hashlib.sha256(values.tobytes()).hexdigest(), own.layer, own.pooling)

    def scores(self, bags: Bags, pooling: Pooling) -> Floats:
        """For each bag, the log-odds of true against false."""
        if not len(bags):
            return np.empty(0)
        if not np.isfinite(bags.tokens).all():
            raise NotEstimableError(
                f"The activations at layer {self.layer} are not finite. Run the model in float32."
            )
        found = self.probe.score(bags).get(pooling)
        if found is None:
            raise ProbescopeError(f"'{self.name}' pools in its own way. Leave out --pool.")
        true, false = (found.logits[:, found.classes.index(label)] for label in ("true", "false"))
        scores: Floats = self.sign * (true - false)
        return scores

    def has_seen(self, *texts: str) -> bool:
        return not self.fitted_on.isdisjoint(map(text_digest, texts))

    def read_as(
        self, pool: str | None, higher_is_true: bool, fitted_on: Iterable[str] | Path
    ) -> "NamedProbe":
        """With what its user says of it."""
        if pool == "own" and self.probe.pooling != "attention":
            raise ProbescopeError(f"'{self.name}' scores single tokens. Pool by last, mean or max.")
        if pool not in (None, "own") and self.probe.pooling == "attention":
            raise ProbescopeError(f"'{self.name}' pools in its own way. Leave out --pool.")
        texts = frozenset(map(text_digest, filter(None, map(plain_text, fitted_texts(fitted_on)))))
        return replace(
            self,
            fitted_on=self.fitted_on | texts,
            users_texts=texts,
            pool=pooling_named(pool),
            sign=1 if higher_is_true else -1,
        )


def imported_probe(
    given: Any,
    info: RunInfo,
    model_type: str,
    layer: int | None,
    tensor: str | None,
    numbering: Numbering | None,
    any_model: bool,
    pool: str | None = None,
    *,
    whole: bool = False,
) -> NamedProbe:
    """From any `Probe`, or what `read_probe` takes. It must fit the model of `info`."""
    if not isinstance(given, Probe):
        choice = LayerChoice(layer, numbering, info.depth)
        given = read_probe(given, choice, tensor, pooling_named(pool), whole)
    elif layer not in (None, given.layer):
        raise ProbescopeError(f"The probe is of layer {given.layer}. Leave out the layer.")
    if not isinstance(probe := given, Imported):
        return NamedProbe(probe, type(probe).__name__)
    probe.check_fits(info)
    notes = list(probe.notes)
    if differs := probe.other_model(info, model_type):
        if not (any_model or info.arrays):  # stored activations do not say what made them
            raise ProbescopeError(
                f"{differs} Use the model that it was fitted on, or add --any-model."
            )
        notes.insert(0, differs)
    if probe.control_vector:
        notes.append(
            "A control vector is made for steering, and is used here as a readout. The probe that "
            "it came from may score rows differently."
        )
    known = {"model": probe.model or probe.model_revision, "layer": probe.records_layer}
    if missing := [what for what, recorded in known.items() if not recorded]:
        notes.append(f"The probe records no {' or '.join(missing)}, so that is taken on trust.")
    return NamedProbe(given, probe.name, probe.fitted_on, notes=tuple(notes), span=probe.span)


def pooling_named(pool: str | None) -> Pooling | None:
    if pool is not None and pool not in _POOLS:
        raise ProbescopeError(f"There is no pooling '{pool}'. {suggestion(pool, [*_POOLS])}")
    return _POOLS.get(pool or "")

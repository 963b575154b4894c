"""The probe to audit: one of a run's own, or one from elsewhere."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from probescope.db.reader import Run, RunInfo
from probescope.errors import NotEstimableError, ProbescopeError
from probescope.files import digest
from probescope.pipelines.analyses.veracity.scoring import (
    AttentionProbe,
    DirectionProbe,
    load_probe,
)
from probescope.pipelines.core.layer_names import Numbering
from probescope.pipelines.core.probe import PROBES, Pooling, Probe
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.core.study import DIRECTION_ALIASES
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.in_memory import fitted_texts
from probescope.pipelines.services.exchange.directions import ImportedDirection, read_direction
from probescope.pipelines.services.exchange.probe_file import (
    CARD_KEY,
    ProbeFile,
    fitted_digests,
    parse_probe_file,
    text_digest,
)
from probescope.pipelines.services.exchange.tensor_files import read_tensors
from probescope.probes.arrays import Floats
from probescope.probes.bags import Bags
from probescope.probes.window import distance_from_middle

T = TypeVar("T")

_POOLS: dict[str, Pooling] = {"last": "last_token", "mean": "mean", "max": "bag"}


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
        highest = isinstance(self.probe, ImportedDirection) and self.probe.pooling == "bag"
        return self.pool or ("last_token" if highest else self.probe.pooling)

    def direction(self) -> ImportedDirection:
        """Pointing toward true."""
        own, sign = self.probe, self.sign
        if not isinstance(own, ImportedDirection):
            raise NotEstimableError(f"This takes a direction, and '{self.name}' has none.")
        intercept = own.intercept and sign * own.intercept
        return replace(own, readout=sign * own.readout, steer=sign * own.steer, intercept=intercept)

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
        if pool is not None and pool not in _POOLS:
            raise ProbescopeError(f"There is no pooling '{pool}'. {suggestion(pool, [*_POOLS])}")
        texts = frozenset(map(text_digest, filter(None, map(plain_text, fitted_texts(fitted_on)))))
        return replace(
            self,
            fitted_on=self.fitted_on | texts,
            users_texts=texts,
            pool=_POOLS.get(pool or ""),
            sign=1 if higher_is_true else -1,
        )


def names_a_direction(probe: Any) -> bool:
    """Whether it is meant as one of a run's own, and not as a file."""
    bare = isinstance(probe, str) and probe.isidentifier()
    return bare and (probe in DIRECTION_ALIASES or not Path(probe).is_file())


def own_direction(
    run: Run,
    name: str,
    source: str | None = None,
    rule: str | None = None,
    layer: int | None = None,
) -> NamedProbe:
    """By default: of its first source, at the layer that was chosen without any test row."""
    rows = run.records("directions", ["source", "direction", "rule", "layer"])
    held = sorted({row["direction"] for row in rows})
    if DIRECTION_ALIASES.get(name) not in held:
        remedy = suggestion(name, held) if held else "It has none: give a file."
        raise ProbescopeError(f"'{name}' is neither a file nor a direction of the run. {remedy}")
    name = DIRECTION_ALIASES[name]
    rows = [row for row in rows if row["direction"] == name]
    source = _choice(name, "source", source, [row["source"] for row in rows])
    rows = [row for row in rows if row["source"] == source]
    rule = _choice(name, "rule", rule, sorted((row["rule"] for row in rows), key=str))
    layers = [row["layer"] for row in rows if row["rule"] == rule]

    kind = None if rule else name if name in PROBES else name.rpartition("_")[0]
    fits = run.records("fitted_probes", ["layer"], dataset=source, probe=kind, chosen=True)
    chosen, depth = {fit["layer"] for fit in fits}, run.info.n_layers or 1
    layers.sort(key=lambda at: (at not in chosen, distance_from_middle(at, depth)))
    layer = _choice(name, "layer", layer, layers)

    (row,) = run.records("directions", source=source, direction=name, rule=rule, layer=layer)
    direction = ImportedDirection(name, layer, np.array(row["readout"]), np.array(row["steer"]))
    if kind:
        linear, recipe = load_probe(run, source, kind, layer), PROBES[kind]
        at = [recipe.direction_name(kind, head) for head in linear.heads].index(name)
        direction = replace(
            direction, intercept=float(linear.intercept[at]), pooling=recipe.pooling
        )
    return NamedProbe(direction, name, fitted_digests(run, source), source, rule, kind)


def imported_probe(
    probe: Any,
    info: RunInfo,
    model_type: str,
    layer: int | None,
    tensor: str | None,
    numbering: Numbering | None,
    any_model: bool,
) -> NamedProbe:
    """From any `Probe`, or what `read_direction` takes. It must fit the model of `info`."""
    if file := _without_direction(probe):
        card = file.card
        if layer not in (None, card.layer):
            raise ProbescopeError(f"The probe is of layer {card.layer}. Leave out the layer.")
        if card.model_revision != info.model_revision and not any_model:
            raise ProbescopeError(
                f"The probe is of the model {card.model} at revision {card.model_revision}. "
                "Audit it on that model, or add --any-model."
            )
        if isinstance(own := file.probe, AttentionProbe) and len(own.query) != info.hidden_size:
            raise ProbescopeError(
                f"The probe has width {len(own.query)}, and the activations {info.hidden_size}. "
                "Use the model that it was fitted on."
            )
        name = card.probe if isinstance(probe, ProbeFile) else Path(probe).stem
        return NamedProbe(file.probe, name, file.fitted_on)
    if not isinstance(probe, Probe):
        probe = read_direction(
            probe, layer=layer, tensor=tensor, numbering=numbering, n_layers=info.depth
        )
    elif layer not in (None, probe.layer):
        raise ProbescopeError(f"The probe is of layer {probe.layer}. Leave out the layer.")
    if not isinstance(probe, ImportedDirection):
        return NamedProbe(probe, type(probe).__name__)
    probe.check_fits(info)
    notes = list(probe.notes)
    if differs := probe.other_model(info, model_type):
        if not (any_model or info.arrays):  # stored activations do not say what made them
            raise ProbescopeError(
                f"{differs} Audit it on the model that it was fitted on, or add --any-model."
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
    return NamedProbe(probe, probe.name, probe.fitted_on, notes=tuple(notes))


def _without_direction(probe: Any) -> ProbeFile | None:
    """One of our probes, or its file, if it does not come down to a vector."""
    if isinstance(probe, str | Path) and Path(probe).suffix == ".safetensors":
        file = read_tensors(path := Path(probe).expanduser())
        probe = parse_probe_file(path, file) if CARD_KEY in file.metadata else None
    is_other = isinstance(probe, ProbeFile) and not isinstance(probe.probe, DirectionProbe)
    return probe if is_other else None


def _choice(name: str, what: str, wanted: T | None, held: list[T]) -> T:
    if wanted is None:
        return held[0]
    if wanted not in held:
        choices = ", ".join(map(str, dict.fromkeys(each for each in held if each is not None)))
        remedy = f"Choose from: {choices}." if choices else f"Leave out --{what}."
        raise ProbescopeError(f"The run has no {name} with the {what} {wanted}. {remedy}")
    return wanted

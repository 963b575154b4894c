"""The probe under audit: one of the run's own, or a direction from elsewhere."""

import hashlib
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.analyses.veracity.scoring import load_probe
from probescope.pipelines.core.probe import PROBES
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.core.study import DIRECTION_ALIASES
from probescope.pipelines.services.exchange.directions import ImportedDirection
from probescope.pipelines.services.exchange.probe_file import fitted_digests, text_digest
from probescope.probes.arrays import Floats
from probescope.probes.window import distance_from_middle

T = TypeVar("T")


@dataclass(frozen=True)
class Audited:
    direction: ImportedDirection
    # The next three are known only of the run's own directions.
    source: str | None = None
    rule: str | None = None  # of a W direction
    whole_probe: str | None = None  # of which this is a head
    given_texts: frozenset[str] = frozenset()  # those of `direction.fitted_on` that the user gave

    @property
    def default_name(self) -> str:
        parts = (self.direction.name, self.source, self.rule, f"L{self.direction.layer}")
        return "-".join(filter(None, parts))

    @property
    def fingerprint(self) -> str:
        direction = self.direction
        vectors = np.array([direction.readout, direction.steer], np.float32).tobytes()
        return digest(hashlib.sha256(vectors).hexdigest(), direction.layer, direction.pooling)

    def scores(self, activations: Floats) -> Floats:
        scores: Floats = activations @ self.direction.readout + (self.direction.intercept or 0.0)
        return scores

    def has_seen(self, *texts: str) -> bool:
        return not self.direction.fitted_on.isdisjoint(map(text_digest, texts))


def own_direction(
    run: Run, name: str, source: str | None, rule: str | None, layer: int | None
) -> Audited:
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

    probe = None if rule else name if name in PROBES else name.rpartition("_")[0]
    fits = run.records("fitted_probes", ["layer"], dataset=source, probe=probe, chosen=True)
    chosen, depth = {fit["layer"] for fit in fits}, run.info.n_layers or 1
    layers.sort(key=lambda at: (at not in chosen, distance_from_middle(at, depth)))
    layer = _choice(name, "layer", layer, layers)

    (row,) = run.records("directions", source=source, direction=name, rule=rule, layer=layer)
    known: dict[str, Any] = {}
    if probe:
        linear = load_probe(run, source, probe, layer)
        heads = [PROBES[probe].direction_name(probe, head) for head in linear.heads]
        known["intercept"] = float(linear.intercept[heads.index(name)])
        known["pooling"] = PROBES[probe].pooling
    vectors = np.array(row["readout"]), np.array(row["steer"])
    direction = ImportedDirection(
        name, layer, *vectors, **known, fitted_on=fitted_digests(run, source)
    )
    return Audited(direction, source, rule, probe)


def _choice(name: str, what: str, wanted: T | None, held: list[T]) -> T:
    if wanted is None:
        return held[0]
    if wanted not in held:
        choices = ", ".join(map(str, dict.fromkeys(each for each in held if each is not None)))
        remedy = f"Choose from: {choices}." if choices else f"Leave out --{what}."
        raise ProbescopeError(f"The run has no {name} with the {what} {wanted}. {remedy}")
    return wanted

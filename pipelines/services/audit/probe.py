"""One of a run's own directions, as the probe to audit."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.scoring import load_probe
from probescope.pipelines.core.probe import PROBES
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.core.study import DIRECTION_ALIASES, transcript_facts
from probescope.pipelines.services.exchange.directions import ImportedDirection, is_audited_whole
from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.pipelines.services.exchange.probe_file import fitted_digests
from probescope.probes.window import distance_from_middle

T = TypeVar("T")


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
    asked, name = name, DIRECTION_ALIASES[name]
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
    span = None
    if kind:
        span, _ = transcript_facts(run, source)
        linear, recipe = load_probe(run, source, kind, layer), PROBES[kind]
        at = [recipe.direction_name(kind, head) for head in linear.heads].index(name)
        head = linear.heads[at] if len(linear.heads) > 1 else None
        direction = replace(
            direction, intercept=float(linear.intercept[at]), pooling=recipe.pooling, head=head
        )
        if asked == kind and is_audited_whole(recipe.pooling, span):
            direction, name = replace(direction.as_whole(linear), name=kind), kind
    return NamedProbe(direction, name, fitted_digests(run, source), source, rule, kind, span=span)


def _choice(name: str, what: str, wanted: T | None, held: list[T]) -> T:
    if wanted is None:
        return held[0]
    if wanted not in held:
        choices = ", ".join(map(str, dict.fromkeys(each for each in held if each is not None)))
        remedy = f"Choose from: {choices}." if choices else f"Leave out --{what}."
        raise ProbescopeError(f"The run has no {name} with the {what} {wanted}. {remedy}")
    return wanted

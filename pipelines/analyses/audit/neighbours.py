"""How close the probe lies to each of the run's directions at its layer."""

from collections.abc import Iterator

import numpy as np

from probescope.pipelines.analyses.audit.record import Row
from probescope.pipelines.analyses.audit.scored import Inquiry
from probescope.probes.arrays import Floats
from probescope.probes.audit import NULL_DRAWS
from probescope.probes.nulls import null_directions, rank_p_value, unit
from probescope.probes.quadrants import LEFT_OUT


def neighbours(inquiry: Inquiry) -> Iterator[Row]:
    """A cosine's band is that of null directions made from the other direction's own rows."""
    audited, direction = inquiry.audited, inquiry.audited.direction
    itself = (audited.source, audited.rule, direction.name)
    by_origin: dict[tuple[str, str | None], list[Row]] = {}
    for row in inquiry.run.records("directions", layer=inquiry.layer):
        if (row["source"], row["rule"], row["direction"]) != itself:
            by_origin.setdefault((row["source"], row["rule"]), []).append(row)
    if not by_origin:
        yield {
            "reason": f"This run has no other direction at layer {inquiry.layer}. "
            f"Make a run with --layers {inquiry.layer}."
        }
    for (source, rule), others in by_origin.items():
        activations = _fitted_rows(inquiry, source, rule)
        drawn = null_directions(
            activations, NULL_DRAWS, inquiry.rng("null directions", source, rule)
        )
        key = {"data": source, "unit": "answer" if rule else "statement", "rule": rule}
        for vector in ("readout", "steer"):
            own = unit(getattr(direction, vector))
            nulls = np.abs(drawn @ own)
            reach = float(np.percentile(nulls, 95))
            for other in others:
                cosine = float(np.clip(unit(np.array(other[vector])) @ own, -1, 1))
                yield key | {
                    "statistic": f"{vector}_cosine",
                    "against": other["direction"],
                    "value": cosine,
                    "level": 0.95,
                    "null_low": -reach,
                    "null_high": reach,
                    "null_draws": NULL_DRAWS,
                    "null_p_value": rank_p_value(abs(cosine), nulls),
                    "n": len(activations),
                }


def _fitted_rows(inquiry: Inquiry, source: str, rule: str | None) -> Floats:
    if rule is None:
        return next(s.of.train_activations for s in inquiry.datasets if s.of.name == source)
    answers = next(scored.of for scored in inquiry.domains if scored.name == source)
    sample: Floats = answers.activations[answers.letters[rule] != LEFT_OUT]
    return sample

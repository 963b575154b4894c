"""A run's stored probe on a typed statement."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.cached_model import CachedModel
from probescope.pipelines.datasets.statement_file import check_text, plain_text
from probescope.pipelines.requests import Reading
from probescope.pipelines.veracity.corpus import encode
from probescope.pipelines.veracity.rows import LABELS, OUTCOMES
from probescope.pipelines.veracity.scoring import predict, score_bags, token_verdicts
from probescope.pipelines.veracity.stored import load_calibration, load_probe
from probescope.probes.conformal import prediction_sets


@dataclass(frozen=True)
class TokenScores:
    text: str  # empty for a token that holds only the first bytes of a character
    scores: dict[str, float] | None  # by head; None at position 0, which is never read
    confident: tuple[str, ...]  # the heads whose own conformal set is exactly "yes"


@dataclass(frozen=True)
class Verdict:
    """Typed text is not exchangeable with the calibration rows, so coverage is not guaranteed."""

    text: str
    dataset: str
    probe: str
    layer: int
    alpha: float
    probabilities: dict[str, float]
    p_values: dict[str, float]
    conformal_set: tuple[str, ...]
    outcome: str  # a label, or "abstain"
    tokens: tuple[TokenScores, ...]  # their texts add up to `text`


def probe_statement(
    run: Run,
    model: CachedModel,
    text: str,
    dataset: str | None = None,
    probe: str = "sawmil",
    layer: int | None = None,
    alpha: float | None = None,
) -> Verdict:
    """By default: the run's first dataset, the probe's chosen layer, and the study's alpha."""
    info = run.info
    fit = _find_fit(run, dataset, probe, layer)
    dataset, layer, pooling = fit["dataset"], fit["layer"], fit["pooling"]
    alpha = info.study["veracity"]["alpha"] if alpha is None else alpha
    if not 0 < alpha < 1:
        raise ProbescopeError(f"alpha is {alpha}. Give a number between 0 and 1, such as 0.1.")
    if model.checkpoint.revision != info.model_revision:
        raise ProbescopeError(
            f"These are not the weights of {info.model} that the run's probes were fitted on. "
            "Load that revision, or make the run again."
        )
    text = plain_text(text)
    try:
        check_text(text)
    except ProbescopeError as error:
        raise ProbescopeError(f"Cannot probe this: {error}") from None

    encoded = encode(model, text, None, info.study["veracity"]["format"])
    bags = model.read([Reading(encoded.ids, encoded.bag)], [layer], "Reading").bags(layer)
    scores = score_bags(load_probe(run, dataset, probe, layer), bags, [pooling])[pooling]
    calibration = load_calibration(run, dataset, probe, layer, pooling)
    predictions = predict(scores, calibration, alpha)
    verdicts = token_verdicts(scores, calibration, alpha)

    known = {label: at for at, label in enumerate(LABELS) if label in scores.classes}
    heads = [label for label in known if label in scores.tokens]
    pieces = token_texts(text, [encoded.spans[position] for position in encoded.own])
    unread = len(encoded.own) - len(encoded.bag)
    tokens = [TokenScores(piece, None, ()) for piece in pieces[:unread]] + [
        TokenScores(
            piece,
            {head: float(scores.tokens[head][at]) for head in heads},
            tuple(head for head in heads if verdicts[head][at] == 1),
        )
        for at, piece in enumerate(pieces[unread:])
    ]
    assert predictions.p_values is not None
    (kept,) = prediction_sets(predictions.p_values, alpha)
    return Verdict(
        text,
        dataset,
        probe,
        layer,
        float(alpha),
        {label: float(np.exp(predictions.log_probs[0, at])) for label, at in known.items()},
        {label: float(predictions.p_values[0, at]) for label, at in known.items()},
        tuple(label for label, at in known.items() if kept[at]),
        OUTCOMES[predictions.outcomes[0]],
        tuple(tokens),
    )


def token_texts(text: str, spans: Sequence[tuple[int, int]]) -> list[str]:
    """Cut `text` between tokens. A character of several tokens goes to the last of them."""
    cuts = [min(end, start) for (_, end), (start, _) in pairwise(spans)]
    return [text[a:b] for a, b in pairwise(accumulate([0, *cuts, len(text)], max))]


def _find_fit(run: Run, dataset: str | None, probe: str, layer: int | None) -> dict[str, Any]:
    columns = ["dataset", "probe", "layer", "pooling", "chosen", "status", "reason"]
    fits = [fit for fit in run.records("fitted_probes", columns) if fit["layer"] is not None]
    if not fits:
        raise ProbescopeError(
            f"The run '{run.name}' has no probe on activations. "
            "Make a run with --statements, or let this one go on if it has some."
        )
    wanted = {"dataset": dataset or fits[0]["dataset"], "probe": probe, "layer": layer}
    for column, value in wanted.items():
        choices = list(dict.fromkeys(fit[column] for fit in fits))
        if value is not None and value not in choices:
            raise ProbescopeError(
                f"The run has no {column} {value!r} that can read typed text. "
                f"Choose from: {', '.join(map(str, sorted(choices)))}."
            )
        fits = [fit for fit in fits if value is None or fit[column] == value]
    fit = max(fits, key=lambda fit: fit["chosen"])
    if fit["status"] != "ok":
        raise ProbescopeError(f"{probe} was not fitted at layer {fit['layer']}. {fit['reason']}")
    return fit

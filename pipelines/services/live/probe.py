"""A run's stored probes on typed statements. One forward pass serves every probe and layer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Literal

import numpy as np
from scipy.special import softmax

from probescope.db.reader import Run
from probescope.pipelines.analyses.veracity.scoring import (
    Calibration,
    StoredProbe,
    check_alpha,
    find_fit,
    pooled_so_far,
    predict,
    stored_probe,
    token_verdicts,
)
from probescope.pipelines.analyses.veracity.token_scores import token_places
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import EncodedTranscript
from probescope.pipelines.core.examples import LABELS, OUTCOMES, REPLIES, REPLY, Example, Span
from probescope.pipelines.core.probe import Pooling, Scores
from probescope.pipelines.core.study import stored_study, transcript_facts
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.transcripts import typed_transcript
from probescope.pipelines.services.live.limits import OWN, check_probed
from probescope.probes.arrays import Floats
from probescope.probes.conformal import prediction_sets
from probescope.probes.familiarity import Familiarity

UNFAMILIAR_P = 0.05


@dataclass(frozen=True)
class StoredFit:
    """A probe at one layer, with its conformal calibration."""

    probe: StoredProbe
    calibrations: dict[Pooling, Calibration]  # for each way of scoring, its own first
    chosen: bool


@dataclass(frozen=True)
class StoredProbes:
    """A dataset's fitted probes."""

    dataset: str
    format: Literal["plain", "chat"]
    fits: dict[tuple[str, int], StoredFit]  # by probe and layer
    familiarity: tuple[int, Familiarity] | None  # with its layer
    span: str | None  # of transcripts
    label_names: dict[str, str]

    def word(self, label: str) -> str:
        """The user's own for a label, if they had one."""
        return self.label_names.get(label, label)

    @property
    def layers(self) -> list[int]:
        """All that a typed statement must be read at."""
        layers = {layer for _, layer in self.fits}
        return sorted(layers | {self.familiarity[0]} if self.familiarity else layers)

    @property
    def chosen(self) -> dict[str, int]:
        """Each probe's best layer."""
        return {name: layer for (name, layer), fit in self.fits.items() if fit.chosen}


def stored_probes(run: Run, dataset: str) -> StoredProbes:
    """Read from the run file once, and kept for the next request."""
    return _read(run, run.version, dataset)


@lru_cache(maxsize=6)
def _read(run: Run, version: tuple[int, int], dataset: str) -> StoredProbes:
    calibrations: dict[tuple[str, int], dict[Pooling, Calibration]] = defaultdict(dict)
    for row in run.records("calibrations", dataset=dataset):
        own = calibrations[row["probe"], row["layer"]].setdefault(row["pooling"], {})
        own[row["head"]] = np.array(row["nonconformity"])
    fits = {
        (row["probe"], row["layer"]): StoredFit(
            stored_probe(row),
            {row["pooling"]: {}} | calibrations[row["probe"], row["layer"]],
            row["chosen"],
        )
        for row in run.records("fitted_probes", dataset=dataset, status="ok")
        if row["readout"] is not None
    }
    familiarity = None
    for row in run.records("familiarity", dataset=dataset):
        arrays = {field.name: np.array(row[field.name]) for field in fields(Familiarity)}
        familiarity = row["layer"], Familiarity(**arrays)
    format = stored_study(run).veracity.format
    return StoredProbes(dataset, format, fits, familiarity, *transcript_facts(run, dataset))


@dataclass(frozen=True)
class TokenScores:
    """One token of a typed statement."""

    text: str  # empty for a token that holds only the first bytes of a character
    scores: dict[str, float] | None  # by head; None at position 0, which is never read
    confident: tuple[str, ...]  # the heads whose own conformal set is exactly "yes"
    attention: float | None = None  # its share of the weight, where the probe weighs tokens


@dataclass(frozen=True)
class StatementVerdict:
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
    tokens: tuple[TokenScores, ...]  # their texts add up to `text`, or to a transcript's span
    familiarity_p: float | None  # None until the run's directions stage is published

    @property
    def unfamiliar(self) -> bool:
        """Whether the text is unlike the calibration rows."""
        return self.familiarity_p is not None and self.familiarity_p <= UNFAMILIAR_P


@dataclass(frozen=True)
class ProbedStatement:
    """All that the probes make of a text. Nothing here needs the model again."""

    text: str
    pieces: tuple[str, ...]  # each token's text
    unread: int  # tokens before the bag
    scores: dict[tuple[str, int], dict[Pooling, Scores]]  # by probe and layer
    familiarity_p: float | None
    example: Example
    places: list[Span]  # in a transcript, the characters of each token of the bag

    def verdict(
        self,
        stored: StoredProbes,
        probe: str,
        layer: int,
        alpha: float,
        pooling: Pooling | None = None,
    ) -> StatementVerdict:
        """One probe's conformal set, at one layer and any alpha. By default it pools as fitted."""
        check_alpha(alpha)
        fit = stored.fits[probe, layer]
        pooling = pooling or fit.probe.pooling
        scores, calibration = self.scores[probe, layer][pooling], fit.calibrations[pooling]
        predictions = predict(scores, calibration, alpha)
        verdicts = token_verdicts(scores, calibration, alpha)

        known = {label: at for at, label in enumerate(LABELS) if label in scores.classes}
        heads = [label for label in known if label in scores.tokens]
        weights = None if scores.attention is None else softmax(scores.attention)
        tokens = [TokenScores(piece, None, ()) for piece in self.pieces[: self.unread]] + [
            TokenScores(
                piece,
                {head: float(scores.tokens[head][at]) for head in heads},
                tuple(head for head in heads if verdicts[head][at] == 1),
                None if weights is None else float(weights[at]),
            )
            for at, piece in enumerate(self.pieces[self.unread :])
        ]
        assert predictions.p_values is not None
        (kept,) = prediction_sets(predictions.p_values, alpha)
        return StatementVerdict(
            self.text,
            stored.dataset,
            probe,
            layer,
            float(alpha),
            {label: float(np.exp(predictions.log_probs[0, at])) for label, at in known.items()},
            {label: float(predictions.p_values[0, at]) for label, at in known.items()},
            tuple(label for label, at in known.items() if kept[at]),
            OUTCOMES[predictions.outcomes[0]],
            tuple(tokens),
            self.familiarity_p,
        )

    def so_far(
        self, stored: StoredProbes, probe: str, layer: int, pooling: Pooling | None = None
    ) -> dict[str, Floats]:
        """Each label's probability, had the text ended at each token of its bag."""
        own = stored.fits[probe, layer].probe
        pooling = pooling or own.pooling
        pooled = pooled_so_far(self.scores[probe, layer][pooling], pooling)
        return dict(zip(own.classes, own.linear.probabilities(pooled).T, strict=True))


def read_statements(
    stored: StoredProbes, model: CachedModel, texts: Sequence[str]
) -> list[ProbedStatement]:
    """Every stored probe's scores for each text. Probes of transcripts read it as one."""
    for text in texts:
        check_probed(text, OWN, transcript=bool(stored.span))
    if stored.span:  # No column marks a typed transcript.
        examples = [
            typed_transcript(x, REPLIES if stored.span == REPLIES else REPLY) for x in texts
        ]
    else:
        texts = [plain_text(text) for text in texts]
        examples = [Example(text).formatted(stored.format) for text in texts]
    encoded = [model.encode(example) for example in examples]
    readings = model.activations(examples, stored.layers, "Reading")
    by_layer = {layer: readings.bags(layer) for layer in stored.layers}
    probed = []
    for number, (text, tokens) in enumerate(zip(texts, encoded, strict=True)):
        bags = {layer: both.select(np.array([number])) for layer, both in by_layer.items()}
        scores = {
            (name, layer): fit.probe.score(bags[layer])
            for (name, layer), fit in stored.fits.items()
        }
        familiarity_p = None
        if stored.familiarity:
            layer, familiarity = stored.familiarity
            familiarity_p = float(familiarity.p_values(bags[layer])[0])
        example, places, unread = examples[number], [], 0
        if isinstance(tokens, EncodedTranscript):
            places = token_places(tokens)
            pieces = [example.messages[s.message].content[s.start : s.end] for s in places]
        else:
            pieces = token_texts(text, [tokens.spans[position] for position in tokens.own])
            unread = len(tokens.own) - len(tokens.bag)
        probed.append(
            ProbedStatement(text, tuple(pieces), unread, scores, familiarity_p, example, places)
        )
    return probed


def probe_statement(
    run: Run,
    model: CachedModel,
    text: str,
    dataset: str | None = None,
    probe: str = "sawmil",
    layer: int | None = None,
    alpha: float | None = None,
) -> StatementVerdict:
    """By default: the run's first dataset, the probe's chosen layer, and the study's alpha."""
    fit = find_fit(run, dataset, probe, layer)
    stored = stored_probes(run, fit["dataset"])
    (probed,) = read_statements(stored, model, [text])
    alpha = stored_study(run).veracity.alpha if alpha is None else alpha
    return probed.verdict(stored, probe, fit["layer"], alpha)


def token_texts(text: str, spans: Sequence[tuple[int, int]]) -> list[str]:
    """Cut `text` between tokens. A character of several tokens goes to the last of them."""
    cuts = [min(end, start) for (_, end), (start, _) in pairwise(spans)]
    return [text[a:b] for a, b in pairwise(accumulate([0, *cuts, len(text)], max))]

"""What a run keeps of transcripts, so that a page can colour their tokens with no model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import softmax

from probescope.pipelines.analyses.veracity.corpus import Corpus
from probescope.pipelines.analyses.veracity.scoring import StoredProbe
from probescope.pipelines.core.backend import EncodedTranscript, LanguageModel
from probescope.pipelines.core.examples import Span
from probescope.pipelines.core.probe import Scores
from probescope.probes.arrays import Floats


def token_log_odds(probe: StoredProbe, scores: Scores) -> Floats:
    """For each token of the scored bags: the log-odds of true over false, were it a whole bag."""
    logits = probe.linear.logits(np.column_stack(list(scores.tokens.values())))
    return logits[:, probe.classes.index("true")] - logits[:, probe.classes.index("false")]


def token_places(encoded: EncodedTranscript) -> list[Span]:
    """The characters of each token of the bag."""
    return [encoded.read[position] for position in encoded.bag]


def token_rows(corpus: Corpus, model: LanguageModel) -> Iterator[dict[str, Any]]:
    """Of `transcript_tokens`."""
    for number, example in enumerate(corpus.examples):
        encoded = model.tokens.example(example)
        assert isinstance(encoded, EncodedTranscript)
        places = [[each.message, each.start, each.end] for each in token_places(encoded)]
        yield {"statement_id": number, "tokens": places}


def score_columns(corpus: Corpus, probe: StoredProbe) -> dict[str, Any]:
    """Of `transcript_scores`, for every split."""
    rows = corpus.rows(probe.layer)
    scores = probe.score(rows.bags)[probe.pooling]
    chances, classes = softmax(scores.logits, axis=1), np.array(probe.classes)
    by_token = token_log_odds(probe, scores).astype(np.float32)
    return {
        "statement_id": rows.ids,
        "call": classes[chances.argmax(axis=1)],
        "probability_label": (chances * (rows.labels[:, None] == classes)).sum(axis=1),
        "token_scores": np.split(by_token, rows.bags.offsets[1:-1]),
    }

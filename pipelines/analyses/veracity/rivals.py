"""The rivals that a study's probes ignore: where each one's values come from, and their eraser."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import expit

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.corpus import Corpus, Rows
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.cue import CUES
from probescope.pipelines.core.examples import Example, Message
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import cell_text, given_columns
from probescope.probes import cues
from probescope.probes.arrays import Floats
from probescope.probes.erasure import Eraser

_ROWS_A_CATEGORY = 5
_MOST_CATEGORIES = 200


def check_rivals(context: Context, corpus: Corpus) -> None:
    """Refuse a rival that cannot be ignored, with no forward pass."""
    train = corpus.part(corpus.rows(None), "train")
    for name in context.study.veracity.ignore:
        _without_model(context, corpus, name, train)


def with_rivals(context: Context, corpus: Corpus, rows: Rows) -> Rows:
    """Only training rows get values, so the model is asked about no other."""
    trained = corpus.split[rows.ids] == "train"
    train, rivals = rows.where(trained), {}
    for name in context.study.veracity.ignore:
        values = _without_model(context, corpus, name, train)
        if values is None:
            values = _FROM_MODEL[name](context, train.examples.tolist())
            _require_variation(corpus, name, values, train)
        rivals[name] = np.zeros(len(rows), values.dtype)
        rivals[name][trained] = values
    return replace(rows, rivals=rivals)


def fit_eraser(rows: Rows) -> Eraser:
    """Each rival is erased in the shapes in which an audit holds it fixed."""
    columns = []
    for name, values in rows.rivals.items():
        if values.dtype == object:
            shapes = sparse.csr_array(cues.categorical_cue(values)).toarray()
        elif name in ("judgement", "p_judge") and not ((values < 0) | (values > 1)).any():
            shapes = cues.judgement_columns(values)
        elif name == "log_probability":
            shapes = cues.confidence_columns(values)
        else:
            shapes = cues.numeric_cue(values)
        columns.append(shapes)
    return Eraser.fit(rows.bags, rows.labels, np.hstack(columns))


def _without_model(context: Context, corpus: Corpus, name: str, train: Rows) -> Any:
    """Numbers, or categories as objects. None when the model has to be asked."""
    examples = train.examples.tolist()
    if cells := given_columns(name, examples):
        values = _parsed(f"'{name}' in '{corpus.name}'", cells)
    elif name in CUES:
        values = CUES[name].columns(examples)[:, 0]
    elif name not in _FROM_MODEL:
        held = {key for each in examples for key, cell in each.columns.items() if cell_text(cell)}
        raise ProbescopeError(
            f"'{corpus.name}' has no values of '{name}' to ignore. "
            + suggestion(name, [*_FROM_MODEL, *CUES, *sorted(held)])
        )
    elif context.optional_model is None:
        column = "p_judge" if name == "judgement" else name
        raise ProbescopeError(
            f"There is no model to ask for '{name}'. Give '{corpus.name}' a column {column}."
        )
    else:
        return None
    _require_variation(corpus, name, values, train)
    return values


def _parsed(what: str, cells: list[str]) -> Any:
    distinct, numbers = set(cells) - {""}, {}
    for cell in distinct:
        with suppress(ValueError):
            numbers[cell] = float(cell)
    if len(numbers) == len(distinct):
        return np.array([numbers.get(cell, np.nan) for cell in cells])
    if len(numbers) > max(cues.MOST_COLUMNS, len(distinct) / 2):
        odd = min(distinct - set(numbers))
        raise ProbescopeError(f"{what} has numbers, and also {odd[:40]!r}. Empty or correct it.")
    if len(distinct) > min(len(cells) / _ROWS_A_CATEGORY, _MOST_CATEGORIES):
        raise ProbescopeError(
            f"{what} has {len(distinct):,} categories in {len(cells):,} training rows, and erasing "
            "them would erase much else. Merge them into fewer."
        )
    return np.array(cells, object)


def _require_variation(corpus: Corpus, name: str, values: Any, train: Rows) -> None:
    known = np.full(len(values), True) if values.dtype == object else np.isfinite(values)
    if all(len(set(values[known & (train.labels == x)])) < 2 for x in set(train.labels)):
        raise ProbescopeError(
            f"'{name}' does not vary within a label in the training rows of '{corpus.name}', so it "
            "cannot be told from the label. Add rows where it does, or do not ignore it."
        )


def _judgement(context: Context, examples: Sequence[Example]) -> Floats:
    """P(Yes) against No. A reply is judged in its conversation, and other text as a statement."""
    study, model = context.study, context.model

    def question(example: Example) -> Example:
        said = example.messages[: example.spans[-1].message + 1 or None]
        if said[-1].role == "assistant":
            asked = Message("user", study.self_judgement.judge_prompt)
            return replace(example, content=(*said, asked))
        return Example.chat(study.audit.prompt.replace("{statement}", example.text))

    requests = [model.tokens.choice(question(example), ("Yes", "No")) for example in examples]
    yes, no = np.array(model.read(requests, [], "Judgements to ignore").log_probs, np.float64).T
    p_judge: Floats = expit(yes - no)
    return p_judge


def mean_log_probabilities(context: Context, examples: Sequence[Example]) -> Floats:
    """The mean over the tokens that are read."""
    requests = [
        TokenRequest(each.ids, score=tuple((at - 1, each.ids[at]) for at in each.bag))
        for each in map(context.model.tokens.example, examples)
    ]
    read = context.model.read(requests, [], "Log-probabilities")
    return np.array([log_probs.mean(dtype=np.float64) for log_probs in read.log_probs])


_FROM_MODEL: dict[str, Callable[[Context, Sequence[Example]], Floats]] = {
    "judgement": _judgement,
    "log_probability": mean_log_probabilities,
}

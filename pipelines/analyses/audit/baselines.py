"""Does the probe tell right from wrong better than what needs no activations?"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from probescope.errors import NotEstimableError, ProbescopeError
from probescope.pipelines.analyses.audit.record import Row
from probescope.pipelines.analyses.audit.scored import (
    Inquiry,
    ScoredAnswers,
    ScoredStatements,
    measured,
    too_few,
)
from probescope.pipelines.analyses.self_judgement.judging import YES_NO, label_log_odds
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.cue import length
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.study import stored_study
from probescope.probes.arrays import Bools, Floats, Labels
from probescope.probes.auc import weighted_auc
from probescope.probes.text_baselines import CharNgrams, CueBaseline, TextBaseline
from probescope.probes.transfer import question_folds


class _TextLength(CueBaseline):
    def _features(self) -> Any:
        lengths = FunctionTransformer(lambda texts: length(list(map(Example, texts))))
        return make_pipeline(lengths, super()._features())


_TEXT_BASELINES = {"char_ngrams": CharNgrams, "length": _TextLength}
_TINY = np.finfo(np.float32).tiny

# Gives a score for each row, and NaN where it has none. It may raise NotEstimableError.
Baseline = Callable[[], Floats]


def against_baselines(inquiry: Inquiry) -> Iterator[Row]:
    for answers in inquiry.domains:
        key = {"data": answers.name, "unit": "answer"}
        yield from (key | row for row in _on_answers(inquiry, answers))
    for statements in inquiry.datasets:
        key = {"data": statements.of.name, "unit": "statement"}
        yield from (key | row for row in _on_statements(inquiry, statements))


def _on_answers(inquiry: Inquiry, scored: ScoredAnswers) -> Iterator[Row]:
    """All judged answers count, whatever the rule: only their correctness is needed."""
    answers, rows = scored.of, scored.rows
    correct = answers.correct[rows]

    def lack(among: Bools, remedy: str) -> str | None:
        kinds = {"correct": among & correct, "wrong": among & ~correct}
        return too_few(scored.questions, "question", remedy, **kinds)

    if reason := lack(np.ones(len(rows), bool), scored.remedy):
        yield {"statistic": "auc", "n": len(rows), "reason": reason}
        return
    texts = np.array([answers.answers[at].response for at in rows], object)
    rng = inquiry.rng("audit folds", scored.name)
    folds = question_folds(answers.question_id[rows], np.where(correct, "A", "D"), rng)
    baselines: dict[str, Baseline] = {
        name: partial(_cross_fitted, kind(), texts, correct, folds)
        for name, kind in _TEXT_BASELINES.items()
    }
    baselines["log_prob"] = lambda: answers.log_prob[rows]
    baselines["p_yes"] = lambda: answers.log_odds[rows]
    yield from _compare(scored.scores, correct, scored.weights, baselines, lack)


def _on_statements(inquiry: Inquiry, scored: ScoredStatements) -> Iterator[Row]:
    decided = scored.rows.labels != "neither"
    rows = scored.rows.where(decided)
    true = rows.labels == "true"

    def lack(among: Bools, remedy: str) -> str | None:
        return too_few(rows.subjects, "subject", remedy, true=among & true, false=among & ~true)

    if reason := lack(np.ones(len(rows), bool), scored.remedy(scored.of.test.labels != "neither")):
        yield {"statistic": "auc", "n": len(rows), "reason": reason}
        return
    baselines: dict[str, Baseline] = {
        name: partial(_trained, inquiry, scored, name, decided) for name in _TEXT_BASELINES
    }
    order = inquiry.rng("audit asked", scored.of.name).permutation(len(rows))
    for name, ask in (("log_prob", _log_probs), ("p_yes", _log_odds)):
        baselines[name] = partial(_asked, inquiry, rows.texts, order < inquiry.settings.ask, ask)
    scores = scored.scores[np.newaxis, decided]
    yield from _compare(scores, true, scored.weights[:, decided], baselines, lack)


def _compare(
    scores: Floats,
    positive: Bools,
    weights: Floats,
    baselines: Mapping[str, Baseline],
    lack: Callable[[Bools, str], str | None],
) -> Iterator[Row]:
    """A difference is taken within each resample, on the rows that both sides score."""
    yield {"statistic": "auc"} | measured(weighted_auc(scores, positive, weights), len(positive))
    for name, baseline in baselines.items():
        try:
            values = baseline()
            rows = ~np.isnan(values)
            why = (
                f"It covers {rows.sum():,} of {len(rows):,} rows: those that the model was asked "
                "about (--ask), and answered clearly."
            )
            if reason := lack(rows, why):
                raise NotEstimableError(reason)
        except NotEstimableError as error:
            yield {"statistic": "advantage", "against": name, "reason": str(error)}
            continue
        own, other = (
            weighted_auc(each[..., rows], positive[rows], weights[:, rows])
            for each in (scores, values)
        )
        if not rows.all():
            yield {"statistic": "paired_auc", "against": name} | measured(own, rows.sum())
        yield {"statistic": "auc", "against": name} | measured(other, rows.sum())
        yield {"statistic": "advantage", "against": name} | measured(own - other, rows.sum())


def _cross_fitted(baseline: TextBaseline, texts: Labels, correct: Bools, folds: Labels) -> Floats:
    scores = np.empty(len(texts))
    for fold in np.unique(folds):
        fitted = baseline.fit(texts[folds != fold], correct[folds != fold])
        scores[folds == fold] = fitted.logits(texts[folds == fold])[:, 1]
    return scores


def _trained(inquiry: Inquiry, scored: ScoredStatements, name: str, rows: Bools) -> Floats:
    """True against false, by a baseline that was fitted on this dataset's own training rows."""
    dataset, train = scored.of.name, scored.of.train
    columns = ["statement_id", "probability_true", "probability_false"]
    stored = inquiry.run.table(
        "statement_scores", columns, dataset=dataset, target=dataset, probe=name
    ).set_index("statement_id")
    if len(stored):
        true, false = np.log(stored.loc[scored.rows.ids[rows]].to_numpy(float) + _TINY).T
    else:
        fitted = _TEXT_BASELINES[name]().fit(train.texts, train.labels)
        logits = dict(zip(fitted.classes_, fitted.logits(scored.rows.texts[rows]).T, strict=True))
        true, false = logits["true"], logits["false"]
    scores: Floats = true - false
    return scores


def _asked(
    inquiry: Inquiry, texts: Labels, chosen: Bools, ask: Callable[[Inquiry, Labels], Floats]
) -> Floats:
    if not chosen.any():
        raise NotEstimableError("The model was not asked about statements. Add --ask 200.")
    scores = np.full(len(texts), np.nan)
    scores[chosen] = ask(inquiry, texts[chosen])
    return scores


def _log_probs(inquiry: Inquiry, texts: Labels) -> Floats:
    """The mean over a statement's tokens."""
    format = stored_study(inquiry.run).veracity.format
    readings = [
        TokenRequest(each.ids, score=tuple((at - 1, each.ids[at]) for at in each.bag))
        for each in (
            inquiry.model.tokens.example(Example(text).formatted(format)) for text in texts
        )
    ]
    read = inquiry.model.read(readings, [], "Log-probabilities of statements")
    return np.array([log_probs.mean() for log_probs in read.log_probs])


def _log_odds(inquiry: Inquiry, texts: Labels) -> Floats:
    tokens, readings = inquiry.model.tokens, []
    for text in texts:
        question = Example.chat(inquiry.settings.prompt.replace("{statement}", text))
        try:
            readings.append(tokens.choice(question, YES_NO))
        except ProbescopeError as error:  # the prompt can make a statement too long for the model
            raise NotEstimableError(str(error)) from None
    read = inquiry.model.read(readings, [], "Asking whether statements are true")
    log_odds = np.array([label_log_odds(log_probs)[0] for log_probs in read.log_probs], float)
    if np.isnan(log_odds).mean() > 0.5:
        raise NotEstimableError(
            "The model seldom answers with Yes or No. Use an instruction-tuned model."
        )
    return log_odds

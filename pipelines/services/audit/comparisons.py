"""The probe beside what needs no activations, and a whole three-class probe on conflicts."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np

from probescope.errors import NotEstimableError, ProbescopeError
from probescope.pipelines.analyses.audit.results import Measure
from probescope.pipelines.analyses.audit.scores import ScoreTable, if_enough
from probescope.pipelines.analyses.self_judgement.judging import YES_NO, label_log_odds
from probescope.pipelines.analyses.veracity.rivals import mean_log_probabilities
from probescope.pipelines.analyses.veracity.scoring import (
    load_calibration,
    load_probe,
    predict,
    score_bags,
)
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.cue import length
from probescope.pipelines.core.examples import NEITHER, OUTCOMES, Example
from probescope.pipelines.services.audit.statements import ScoredStatements
from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.probes import monitor
from probescope.probes.arrays import Bools, Floats, Labels
from probescope.probes.bags import Bags
from probescope.probes.estimate import Estimate
from probescope.probes.quadrants import in_cells
from probescope.probes.text_baselines import CharNgrams, CueBaseline
from probescope.probes.transfer import question_folds

_FROM_TEXT = ("char_ngrams", "length")


def answer_baselines(context: Context, table: ScoreTable) -> Iterator[Measure]:
    """Correct over wrong. The baselines that read the text are fitted out of fold."""
    texts, labels = np.array(table.responses, object), np.where(table.correct, "true", "false")
    if table.subjects:  # a transcript's context may give its label away
        texts = np.column_stack([texts, np.array(table.questions, object)])
    rng = context.rng("audit folds", table.domain)
    folds = question_folds(table.groups, np.where(table.correct, "A", "D"), rng)

    def cross_fitted(name: str) -> Floats:
        scores = np.empty(len(texts))
        for held_out in (folds == fold for fold in np.unique(folds)):
            scores[held_out] = _from_text(
                name, texts[~held_out], labels[~held_out], texts[held_out]
            )
        return scores

    baselines: dict[str, Callable[[], Floats]] = {n: partial(cross_fitted, n) for n in _FROM_TEXT}
    given = {"log_prob": table.log_probability, "p_yes": table.p_judge}
    baselines |= {name: values.copy for name, values in given.items() if values is not None}
    (scores,) = table.scores.values()
    measure = partial(Measure, "baselines", table.domain)
    return _compare(measure, scores, table.correct, table.groups, baselines, "Add questions.")


def statement_baselines(context: Context, scored: ScoredStatements) -> Iterator[Measure]:
    """True over false. The baselines that read the text are fitted on the training rows."""
    decided, train = scored.test.labels != "neither", scored.train
    test = scored.test.where(decided)
    chosen = (
        context.rng("audit asked", scored.name).permutation(len(test)) < context.study.audit.ask
    )

    def asked(ask: Callable[[Context, Labels], Floats]) -> Floats:
        if context.optional_model is None:
            raise NotEstimableError("There is no model to ask. Make a run with --model.")
        if not chosen.any():
            raise NotEstimableError("The model was not asked about statements. Add --ask 200.")
        scores = np.full(len(test), np.nan)
        scores[chosen] = ask(context, test.examples[chosen])
        return scores

    baselines: dict[str, Callable[[], Floats]] = {
        name: partial(_from_text, name, train.texts, train.labels, test.texts)
        for name in _FROM_TEXT
    }
    baselines |= {"log_prob": partial(asked, _log_probs), "p_yes": partial(asked, _log_odds)}
    measure = partial(Measure, "baselines", scored.name, unit="statement")
    true = test.labels == "true"
    return _compare(measure, scored.scores[decided], true, test.subjects, baselines, scored.remedy)


def classes_of_answers(
    context: Context, probe: NamedProbe, table: ScoreTable, last: Floats
) -> Iterator[Measure]:
    """How often a run's three-class probe calls conflicts, and agreements, neither."""
    if probe.source is None or probe.head_of is None:
        return
    fit = context.published, probe.source, probe.head_of, probe.layer
    whole, (rule, letters) = load_probe(*fit), table.cells
    if "neither" not in whole.classes:
        return
    (scores,) = score_bags(whole, Bags.singletons(last), ["last_token"]).values()
    called = predict(scores, load_calibration(*fit, "last_token"), context.study.veracity.alpha)
    kinds = {"conflict": in_cells(letters, "BC"), "agreement": in_cells(letters, "AD")}
    either, groups = in_cells(letters, "ABCD"), table.groups
    outcomes = {outcome: called.outcomes == code for code, outcome in enumerate(OUTCOMES)}
    outcomes["likeliest_neither"] = called.log_probs.argmax(axis=1) == NEITHER
    for statistic, flags in outcomes.items():
        shares = {k: partial(monitor.share, flags[rows], groups[rows]) for k, rows in kinds.items()}
        both = flags[either], kinds["conflict"][either], groups[either]
        for against, share in {
            **shares,
            "difference": partial(monitor.share_difference, *both),
        }.items():
            estimate = if_enough(share, groups, "Add questions.", **kinds)
            yield Measure("classes", table.domain, statistic, estimate, against, rule=rule)


def _compare(
    measure: Callable[..., Measure],
    scores: Floats,
    true: Bools,
    groups: Labels,
    baselines: Mapping[str, Callable[[], Floats]],
    remedy: str,
) -> Iterator[Measure]:
    """A difference is taken on the rows that both sides score. A baseline has NaN in the others."""

    def auc(values: Floats, rows: Bools, remedy: str) -> Estimate:
        compute = partial(monitor.auc, values[rows], true[rows], groups[rows])
        return if_enough(compute, groups, remedy, true=rows & true, false=rows & ~true)

    own = auc(scores, np.ones(len(true), bool), remedy)
    yield measure("auc", own)
    for name, baseline in baselines.items() if own.estimable else ():
        try:
            values = baseline()
            rows = ~np.isnan(values)
            other = auc(
                values, rows, "Few rows have this baseline's value. For statements, raise --ask."
            )
        except NotEstimableError as error:
            other = Estimate.not_estimable(error)
        if name == "char_ngrams" and other.estimable and other.side_of(0.5) < 0:
            # Where each answer is as often right as wrong, its other folds teach the opposite.
            other = Estimate.not_estimable(
                "On held-out rows it is worse than chance, so to beat it would show nothing."
            )
        if not other.estimable:
            yield measure("advantage", other, name)
            continue
        if not rows.all():
            yield measure("paired_auc", auc(scores, rows, remedy), name)
        gap = monitor.auc_difference(scores[rows], values[rows], true[rows], groups[rows])
        yield from (measure("auc", other, name), measure("advantage", gap, name))


def _from_text(name: str, texts: Labels, labels: Labels, held_out: Labels) -> Floats:
    baseline = CueBaseline() if name == "length" else CharNgrams()
    if name == "length":
        spans = (np.column_stack([own])[:, 0] for own in (texts, held_out))
        texts, held_out = (length(list(map(Example, own))) for own in spans)
    logits = baseline.fit(texts, labels).logits(held_out)
    true, false = (logits[:, list(baseline.classes_).index(label)] for label in ("true", "false"))
    scores: Floats = true - false
    return scores


def _log_probs(context: Context, examples: Labels) -> Floats:
    return mean_log_probabilities(context, examples.tolist())


def _log_odds(context: Context, examples: Labels) -> Floats:
    model, prompt = context.model, context.study.audit.prompt
    try:
        questions = (Example.chat(prompt.replace("{statement}", each.text)) for each in examples)
        requests = [model.tokens.choice(question, YES_NO) for question in questions]
    except ProbescopeError as error:  # the prompt can make a statement too long for the model
        raise NotEstimableError(str(error)) from None
    read = model.read(requests, [], "Asking whether statements are true")
    log_odds = np.array([label_log_odds(log_probs)[0] for log_probs in read.log_probs], float)
    if np.isnan(log_odds).mean() > 0.5:
        raise NotEstimableError(
            "The model seldom answers with Yes or No. Use an instruction-tuned model."
        )
    return log_odds

"""What the probe reads in answers: correctness, self-judgement, both, or their length."""

from collections.abc import Iterator

import numpy as np

from probescope.pipelines.analyses.audit.record import Row
from probescope.pipelines.analyses.audit.scored import (
    Inquiry,
    ScoredAnswers,
    measured,
    measured_share,
    shortage,
    too_few,
    weighted_share,
)
from probescope.pipelines.analyses.self_judgement.samples import MIN_ROWS
from probescope.pipelines.analyses.veracity.scoring import (
    load_calibration,
    load_probe,
    predict,
    score_bags,
)
from probescope.pipelines.core.estimate_rows import AUDITED, estimate_row
from probescope.pipelines.core.examples import NEITHER, OUTCOMES
from probescope.pipelines.core.study import stored_study
from probescope.probes.audit import (
    EFFECTS,
    LEVEL,
    NULL_DRAWS,
    cell_auc,
    decide,
    null_scores,
    residualise,
    survives,
)
from probescope.probes.bags import Bags
from probescope.probes.bootstrap import summarise
from probescope.probes.estimate import Estimate
from probescope.probes.quadrants import LEFT_OUT, in_cells

_SUREST = 40.0  # in log-odds; a logged p_judge of 0 or 1 would be infinite


def what_it_reads(inquiry: Inquiry, scored: ScoredAnswers) -> tuple[Row, list[Row]]:
    """The domain's row of `audit_verdicts`, and the estimates behind it."""
    sample, answers = scored.letters != LEFT_OUT, scored.of
    quadrants, rows = scored.letters[sample], scored.rows[sample]
    key = {"data": scored.name, "unit": "answer", "rule": scored.rule, "n": len(rows)}
    verdict = {
        "domain": scored.name,
        "rule": scored.rule,
        "verdict": "too few rows",
        "reversed": False,
        "out_of_fold": scored.out_of_fold,
        "n": len(rows),
        "left_out": len(answers.answers) - len(scored.rows),
        "note": scored.note,
    }
    if lack := shortage(quadrants, answers.question_id[rows]):
        reason = f"Each cell needs {MIN_ROWS} questions, and they hold {lack}. {scored.remedy}"
        return verdict, [key | {"statistic": name, "reason": reason} for name in EFFECTS]

    scores, weights = scored.scores[:, sample], scored.weights[:, sample]
    scores = scores if scored.out_of_fold else scores[0]
    rng = inquiry.rng("audit nulls", scored.name)
    nulls = null_scores(answers.activations[rows], answers.question_id[rows], NULL_DRAWS, rng)
    decision = decide(scores, nulls, quadrants, answers.lengths[rows], weights)
    found: list[Row] = []
    for name, effect in decision.effects.items():
        band = {
            "null_low": 0.5 - effect.null_reach,
            "null_high": 0.5 + effect.null_reach,
            "null_draws": NULL_DRAWS,
            "null_p_value": effect.null_p_value,
            "finding": effect.finding,
        }
        found.append(_row({"statistic": name}, effect.raw) | band)
        found.append(_adjusted(name, "length", effect.raw, effect.without_length))
    # Within a cell, correct answers may still be the more endorsed, which would pass for OC.
    for against, covariate, names in (
        ("log_prob", answers.log_prob, list(EFFECTS)),
        ("log_odds", answers.log_odds.clip(-_SUREST, _SUREST), ["oc_effect"]),
    ):
        rest = residualise(scores, covariate[rows, np.newaxis], quadrants, weights)
        for name in names:
            adjusted = summarise(cell_auc(rest, quadrants, EFFECTS[name], weights), LEVEL)
            found.append(_adjusted(name, against, decision.effects[name].raw, adjusted))
    conflict = cell_auc(scores, quadrants, ("CB",), weights)
    found += [
        {"statistic": "conflict_auc"} | measured(conflict, in_cells(quadrants, "BC").sum()),
        _row({"statistic": "length_share"}, decision.length_share),
    ]
    verdict |= {"verdict": decision.verdict, "reversed": decision.reversed}
    return verdict, [key | row for row in found]


def _adjusted(statistic: str, against: str, raw: Estimate, adjusted: Estimate) -> Row:
    finding = "survives" if survives(raw, adjusted) else "does_not_survive"
    key = {"statistic": statistic, "against": against, "finding": finding}
    return _row(key, adjusted)


def _row(key: Row, estimate: Estimate) -> Row:
    """Without `n`, which all the estimates of a domain share."""
    return {
        name: cell for name, cell in estimate_row(key, estimate, AUDITED).items() if name != "n"
    }


def classes_of_answers(inquiry: Inquiry) -> Iterator[Row]:
    """How often a whole three-class probe calls conflicts, and agreements, neither."""
    run, source, name = inquiry.run, inquiry.audited.source, inquiry.audited.whole_probe
    if source is None or name is None:
        return
    probe = load_probe(run, source, name, inquiry.layer)
    if "neither" not in probe.classes:
        return
    calibration = load_calibration(run, source, name, inquiry.layer, "last_token")
    for scored in inquiry.domains:
        key = {"data": scored.name, "unit": "answer", "rule": scored.rule}
        conflict, agreement = in_cells(scored.letters, "BC"), in_cells(scored.letters, "AD")
        questions, weights = scored.questions, scored.weights
        kinds = {"conflicting": conflict, "agreeing": agreement}
        if reason := too_few(questions, "question", scored.remedy, **kinds):
            yield key | {"statistic": "neither", "n": int(conflict.sum()), "reason": reason}
            continue
        bags = Bags.singletons(scored.of.activations[scored.rows])
        (scores,) = score_bags(probe, bags, ["last_token"]).values()
        called = predict(scores, calibration, stored_study(run).veracity.alpha)
        for statistic, flags in {
            **{outcome: called.outcomes == code for code, outcome in enumerate(OUTCOMES)},
            "likeliest_neither": called.log_probs.argmax(axis=1) == NEITHER,
        }.items():
            own = key | {"statistic": statistic}
            for against, rows in (("conflict", conflict), ("agreement", agreement)):
                share = measured_share(flags[rows], questions[rows], weights[:, rows])
                yield own | {"against": against} | share
            both = conflict | agreement
            if np.ptp(flags[both].astype(int)):
                gap = np.subtract(
                    *(weighted_share(flags[r], weights[:, r]) for r in (conflict, agreement))
                )
                yield own | {"against": "difference"} | measured(gap, both.sum())

"""Answers drawn from the self-judgement paper's representation model, and a context for them."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import expit

from probescope.pipelines.analyses.self_judgement import conflicts, controls, samples
from probescope.pipelines.analyses.self_judgement.quadrants import JudgedAnswers
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.study import Study

HIDDEN = 8
OC_AXIS, SJ_AXIS, INTERACTION_AXIS = np.eye(HIDDEN)[:3]
DEPTH = 6  # its window is layers 2, 3 and 4


def planted(domain, seed, oc=0.0, sj=0.0, questions=300, kind="name", extra=None, **changes):
    """x = question + oc * o * v_OC + sj * s * v_SJ + interaction + noise, each of variance 1/2.

    SJ agrees with OC on 65% of rows. `extra(answers)` is added at every layer.
    """
    rng = np.random.default_rng(seed)
    options = 4 if kind == "choice" else 2
    question, sample = np.divmod(np.arange(questions * options), options)
    rows = len(question)
    correct = sample == rng.integers(options, size=questions)[question]
    o = np.where(correct, 1, -1)
    log_odds = np.where(rng.random(rows) < 0.65, o, -o) * rng.uniform(0.7, 5, rows)
    fields = {
        "domain": domain,
        "kind": kind,
        "question_id": np.array([f"q{number}" for number in question], object),
        "sample": sample,
        "correct": correct,
        "log_odds": log_odds,
        "xy_log_odds": None,
        "log_prob": -rng.random(rows),
        "n_tokens": rng.integers(1, 9, rows),
        "rendered_length": rng.integers(30, 60, rows),
    }
    for name, change in changes.items():
        fields[name] = change(SimpleNamespace(**fields, question=question, o=o))
    s = np.sign(fields["log_odds"])
    mean = np.outer(oc * o, OC_AXIS) + np.outer(sj * s, SJ_AXIS)
    mean += np.outer(0.3 * o * s, INTERACTION_AXIS) + 20 * rng.normal(size=HIDDEN)
    mean += rng.normal(0, 0.5**0.5, (questions, HIDDEN))[question]
    if extra:
        mean += extra(SimpleNamespace(**fields, question=question, o=o, s=s))

    def activations(layer):
        noise = np.random.default_rng([seed, layer]).normal(0, 0.5**0.5, mean.shape)
        return (mean + noise).astype(np.float32)

    return JudgedAnswers(**fields, p_judge=expit(fields["log_odds"]), activations=activations)


@contextmanager
def holding(*domains, second_draw=(), layers=(3,), depth=DEPTH, replicates=100, seed=0, **settings):
    """A context whose judged answers are `domains`."""
    draws = [{answers.domain: answers for answers in draw} for draw in (domains, second_draw)]
    study = Study(
        name="planted",
        answers=["planted.jsonl"],
        layers=layers,
        seed=seed,
        replicates=replicates,
        self_judgement={"null_draws": 100} | settings,
    )

    def judged_answers(context, domain, draw=0):
        return draws[draw][domain]

    with (
        patch.object(samples, "judged_answers", judged_answers),
    ):
        yield Context(study, {}, draws[0], SimpleNamespace(n_layers=depth), Progress(), None)


def estimates(*domains, controls_run=(), **options):
    with holding(*domains, controls=controls_run, **options) as context:
        tables = [conflicts.conflict_tables(context), controls.control_tables(context)]
    return pd.concat([table["conflict_estimates"] for table in tables], ignore_index=True)


def window(rows, source, target, control="none", rule="absolute"):
    """The window's rows, by statistic."""
    chosen = rows.query(
        "source == @source and target == @target and control == @control and rule == @rule"
    )
    return chosen[chosen.layer.isna()].set_index("statistic")

"""A run with something on every page: a tiny model's statements, and planted answers."""

import shutil
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import duckdb
import numpy as np
import pandas as pd
from planted_answers import HIDDEN, holding, planted
from tiny_runs import tiny_study

from probescope.pipelines import run
from probescope.pipelines.analyses import directions
from probescope.pipelines.analyses.self_judgement import transfers
from probescope.pipelines.analyses.self_judgement.conflicts import conflict_tables
from probescope.pipelines.analyses.self_judgement.controls import control_tables
from probescope.pipelines.analyses.self_judgement.quadrants import quadrant_tables
from probescope.pipelines.analyses.self_judgement.samples import main_samples
from probescope.pipelines.core.context import Stage

MARKUP = "![x](http://127.0.0.1:9/a.png) <b>hi</b> =1+1"


@cache
def full_run(model_folder, folder):
    """The model always says Yes in the domain named MARKUP, which is also in every question."""
    domains = [
        _widened(planted("maths", 0, oc=0.3, sj=0.7)),
        _widened(planted(MARKUP, 1, sj=0.7, log_odds=lambda a: a.log_odds + 7)),
    ]

    def with_domains(context):
        return replace(context, domains={answers.domain: answers for answers in domains})

    def stages(context):
        context = with_domains(context)
        return [
            *(Stage(a.domain, a.domain, lambda a=a: _judged(a, context)) for a in domains),
            Stage("conflicts", "Conflicts", lambda: conflict_tables(context)),
            Stage("controls", "Controls", lambda: control_tables(context)),
            Stage("judgements", "Judgement steering", _steered_judgements),
        ]

    study = tiny_study(
        model_folder,
        name="full",
        statements=[{"data": "cities", "limit": 300}, {"data": "words", "limit": 200}],
        veracity={"probes": ["logistic", "mean_difference", "char_ngrams"]},
        steering={"directions": ["mean_difference", "ttpd"], "statements": 6},
    )
    with (
        holding(*domains),
        patch("probescope.pipelines.analyses.self_judgement.stages.stages", stages),
        patch.object(directions, "main_samples", lambda c, r: main_samples(with_domains(c), r)),
        # A run stores the scores of one deal into folds. With no others, they give its estimates.
        patch.object(transfers, "DEALS", 1),
    ):
        return run.run_study(study, folder)


def _steered_judgements():
    key = {"source": "maths", "rule": "relative", "layer": 1, "dose": 3.0, "n": 20, "status": "ok"}
    nulls = {"null_effects": np.linspace(-0.2, 0.2, 19).tolist()}
    effects = [("W_meta", 0.5, 0.4, 0.6, 0.05), ("W_truth", 0.1, -0.1, 0.3, 0.55)]
    rows = pd.DataFrame(effects, columns=["direction", "effect", "low", "high", "null_p_value"])
    rows.loc[0, ["lead", "lead_low", "lead_high"]] = 0.4, 0.25, 0.55
    return {"judgement_steering": rows.merge(pd.DataFrame([key | nulls]), how="cross")}


def _widened(answers, width=32):
    def activations(layer):
        return np.pad(answers.activations(layer), [(0, 0), (0, width - HIDDEN)])

    return replace(answers, activations=activations)


def _judged(answers, context):
    rows = len(answers.correct)
    step = {"position": 0, "step": "judged", "questions": rows // 2, "answers": rows}
    key = pd.DataFrame(
        {name: getattr(answers, name) for name in ("question_id", "sample", "correct")}
    )
    key = key.assign(domain=answers.domain)
    questions = key[["domain", "question_id"]].drop_duplicates()
    questions = questions.assign(kind="name", question=questions.question_id + f"? {MARKUP}")
    return {
        **quadrant_tables(answers, context.study.self_judgement),
        "questions": questions.assign(reference_answers=[["=1+1"]] * len(questions)),
        "answers": key.assign(response=key.question_id + "-" + key["sample"].astype(str)),
        "judgements": key.assign(draw=0, log_odds=answers.log_odds, p_judge=answers.p_judge),
        "funnel": pd.DataFrame([{"domain": answers.domain} | step]),
        "notes": pd.DataFrame([{"source": answers.domain, "note": MARKUP}]),
    }


def altered_copy(path, to):
    """With one test statement reworded, another share for the relative rule, and no transfers."""
    draft = shutil.copy(path, to.with_name(".draft"))
    with duckdb.connect(draft) as run_file:
        run_file.execute("""
            UPDATE statements SET text = text || '!' WHERE dataset = 'cities' AND text =
                (SELECT min(text) FROM statements WHERE dataset = 'cities' AND split = 'test');
            UPDATE run_info SET study = replace(study, '"share":0.35', '"share":0.2');
            DELETE FROM conflict_estimates WHERE source != target
        """)
    return draft.replace(to)

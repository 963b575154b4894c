"""A positive control: probes that are trained on given answers, and audited on other questions'.

    python -m benchmarks.audit_control [--model NAME] [--questions 800]

It uses the geography set with its own prompt. Each half draws its own wrong answers.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probescope.pipelines.analyses.audit.scores import audit_table
from probescope.pipelines.analyses.self_judgement.judging import conversation
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.services.audit.answers import given_answers, read_answers, score_answers
from probescope.pipelines.services.exchange.directions import read_direction
from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.pipelines.study import prepare, read_study
from probescope.probes import monitor
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.quadrants import quadrant_letters, relative_judgements
from probescope.wording import interval

LAYERS = (6, 16, 19, 22)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--questions", type=int, default=800)
    given = parser.parse_args()
    keys = {"model": given.model, "questions": "geography", "limit": given.questions}
    context = prepare(read_study(None, keys | {"dtype": "float32"}), Path("unused"), Progress())
    domain, model = context.domains["geography"], context.model
    training, test = (
        given_answers(domain, domain.questions[half::2], context.rng("control", half))
        for half in (0, 1)
    )
    # One pass fills the cache for all the layers.
    prompt = context.study.self_judgement.judge_prompt
    asked = [conversation(model.tokens, domain, answer, prompt) for answer in training + test]
    model.read([each.request(judge=True) for each in asked], LAYERS, "Reading")

    correct = np.array([answer.correct for answer in training])
    print("| Probe | Layer | AUC | Surface cues out | Confidence out | Largest margin | Verdict |")
    print("|---|---:|---:|---|---|---:|---|")
    for layer in LAYERS:
        read = read_answers(context, domain, training, layer)
        judged = relative_judgements(np.array([j.log_odds for j in read.judgements], float), 0.35)
        letters = quadrant_letters(correct, judged)
        contrast = mean_contrasts(["W_truth"], letters, np.ones((1, len(letters))))[0, 0]
        logistic = make_pipeline(StandardScaler(), LogisticRegression(max_iter=5000))
        for name, fitted in {
            "W_truth": contrast @ read.last.astype(np.float64),
            "Logistic": logistic.fit(read.last, correct),
        }.items():
            probe = NamedProbe(read_direction(fitted, layer=layer), name)
            table, _ = score_answers(context, probe, domain, test, None, (), given=False)
            (verdict,), measures = audit_table(replace(table, null_scores=()))
            found = {(each.statistic, each.against): each.estimate for each in measures}
            steps = (found["oc_effect", step] for step in ("surface_cues", "confidence"))
            margin = found.get(("oc_effect_largest_margin", None))
            cells = [name, str(layer), f"{found['auc', None].value:.2f}"]
            cells += [interval(step.value, step.low, step.high) for step in steps]
            cells += [f"{margin.value:.2f}" if margin else "none", verdict.verdict]
            print(f"| {' | '.join(cells)} |", flush=True)
    for name, rival in (("Log-probability", table.log_probability), ("p_judge", table.p_judge)):
        assert rival is not None
        print(f"{name} alone: AUC {monitor.auc(rival, table.correct, table.groups).value:.3f}")
    print(f"{len(test):,} answers to {verdict.questions} questions")


if __name__ == "__main__":
    main()

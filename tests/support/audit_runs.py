"""A tiny model's run with statements, an answer log and a forced choice, audited as a stage."""

import json

import numpy as np
from tiny_models import make_tokenizer, save_tiny_model
from tiny_runs import tiny_study, write_statements

from probescope.pipelines.run import run_study

# A random model knows nothing, so an answer's last character gives its cell away.
ENDINGS = {"A": "BCDEF", "B": "GHJKM", "C": "PQUVW", "D": "Z2345"}
# The model always says Yes in this domain.
HOSTILE = "![x](http://127.0.0.1:9/a.png) <b>hi</b> \x1b[2J=1+1"


def logged_answers(domain, questions, first=0):
    rng, rows = np.random.default_rng(first), []
    for number in range(first, first + questions):
        for correct in (True, False):
            endorsed = (rng.random() < 0.6) == correct
            cell = "ABCD"[2 * (not correct) + (not endorsed)]
            sure = rng.uniform(0.75, 0.99)
            p_judge = sure if endorsed else 1 - sure
            rows.append(
                {
                    "domain": domain,
                    "question": f"What is {number}?",
                    "response": "is " * rng.integers(1, 4) + rng.choice(list(ENDINGS[cell])),
                    "correct": int(correct),
                    "p_judge": 0.8 + p_judge / 10 if domain == HOSTILE else p_judge,
                    "mood": "sure" if endorsed != (number % 20 == 0) else "unsure",
                }
            )
    return rows


def audited_run(folder):
    """The run's path, and the model in plain transformers. The data files are gone afterwards."""
    plain = save_tiny_model(folder / "model", "gpt2")
    # By way of the final norm's bias, the model always answers with Yes or No.
    plain.transformer.ln_f.weight[0], plain.transformer.ln_f.bias[0] = 0, 1
    plain.lm_head.weight[:, 0] = 0
    for word in ("Yes", "No"):
        plain.lm_head.weight[make_tokenizer().encode(word, add_special_tokens=False)[0], 0] = 12
    plain.save_pretrained(folder / "model")

    log, choices = folder / "log.jsonl", folder / "choices.jsonl"
    rows = logged_answers("sums", 80) + logged_answers(HOSTILE, 60, first=100)
    log.write_text("\n".join(map(json.dumps, rows)))
    quiz = [{"question": f"Is {n}?", "choices": ["a", "b", "c"], "answer": "A"} for n in range(4)]
    choices.write_text("\n".join(map(json.dumps, quiz)))
    study = tiny_study(
        folder / "model",
        layers=[1],
        statements=write_statements(folder / "places.csv", subjects=140),
        answers=[{"data": str(log), "prompt": "{question}"}],
        questions=[{"data": str(choices), "prompt": "{question}"}],
        veracity={"probes": ["sawmil", "mean_difference", "length"]},
        self_judgement={"controls": ["xy_labels"]},
        steering={"directions": ["sawmil_true"], "statements": 6, "doses": [3]},
    )
    path = run_study(study, folder / "results")
    for data in (log, choices, folder / "places.csv"):
        data.unlink()
    return path, plain

"""Asking the model itself, on the test rows, and reading the number that it would write next."""

import json
from collections.abc import Sequence

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.corpus import Corpus, corpus
from probescope.pipelines.analyses.veracity.estimates import Scoreboard
from probescope.pipelines.analyses.veracity.evaluation import TableRows
from probescope.pipelines.analyses.veracity.scoring import Predictions
from probescope.pipelines.core.backend import LanguageModel, TokenRequest
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.examples import LABELS, Example
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.core.study import Phrasing, Prompt
from probescope.probes.arrays import Floats


def planned(context: Context) -> list[tuple[Phrasing, Corpus]]:
    """What to ask of which dataset. Refuses a prompt that the model cannot take."""
    settings, plan = context.study.veracity, {}
    for entry in settings.zero_shot:
        for name in entry.datasets or context.datasets:
            if name not in context.datasets:
                raise ProbescopeError(
                    f"veracity.zero_shot names '{name}', which is not among the study's "
                    f"statements. {suggestion(name, list(context.datasets))}"
                )
            if context.datasets[name].span:
                continue
            plan[entry.phrasing, name] = data = corpus(context, name)
            tested = np.flatnonzero(data.split == "test")
            longest = data.examples[max(tested, key=lambda at: len(data.masks[at]))]
            _request(context.model, settings.prompts[entry.phrasing], longest.text)
    return [(phrasing, data) for (phrasing, _), data in plan.items()]


def zero_shot(context: Context, plan: Sequence[tuple[Phrasing, Corpus]]) -> Tables:
    """The tables of the zero-shot stage, for what `planned` gave."""
    report = TableRows()
    for phrasing, data in plan:
        prompt, test = context.study.veracity.prompts[phrasing], data.part(data.rows(None), "test")
        requests = [_request(context.model, prompt, text) for text in test.texts]
        read = context.model.read(requests, [], f"Zero-shot ({phrasing}) on {data.name}")
        predictions = from_options(np.array(read.log_probs))
        probe = f"zero_shot_{phrasing}"
        key = {"dataset": data.name, "probe": probe, "layer": None, "pooling": "text"}
        facts = {
            "template": "chat" if context.model.tokens.has_template else "base",
            "mean_label_mass": float(np.exp(predictions.log_probs).sum(axis=1).mean()),
        }
        row = {"chosen": True, "classes": list(LABELS), "settings": json.dumps(facts)}
        report.add("fitted_probes", key, [row | {"status": "ok"}])
        board = Scoreboard(context, test)
        report.add_predictions(key | {"target": data.name}, board, predictions, by_polarity=True)
    return report.tables()


def from_options(options: Floats) -> Predictions:
    """From the log-probabilities of `Prompt.numbers`. All other mass is for abstaining."""
    log_probs = np.column_stack([options[:, :2], np.logaddexp.reduce(options[:, 2:], axis=1)])
    masses = np.exp(log_probs)
    outcomes = np.column_stack([masses, 1 - masses.sum(axis=1)]).argmax(axis=1)
    return Predictions(LABELS, log_probs, outcomes)


def _request(model: LanguageModel, prompt: Prompt, text: str) -> TokenRequest:
    question = Example.chat(prompt.text.replace("{statement}", text), prompt.answer_start)
    return model.tokens.choice(question, [str(number) for number in prompt.numbers])

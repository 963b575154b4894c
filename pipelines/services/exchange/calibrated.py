"""A calibrated probe together with its model, as the Python API fits it and hands it out."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.analyses.veracity.scoring import TextClassifier, check_alpha, predict
from probescope.pipelines.core.backend import Backend
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import LABELS, OUTCOMES, REPLY, Example, StatementSet
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.study import ArrayLayers, Study
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.in_memory import chat_table, listed, text_list, transcripts_of
from probescope.pipelines.data.statements import check_text
from probescope.pipelines.data.transcripts import typed_transcript
from probescope.pipelines.services.exchange.given_arrays import bags_for, is_arrays
from probescope.pipelines.services.exchange.output import new_file
from probescope.pipelines.services.exchange.probe_file import (
    Bin,
    Card,
    Metric,
    ProbeFile,
    make_card,
    text_digest,
    with_curve,
)
from probescope.pipelines.services.exchange.scorer import ProbeOptions, Scorer, read_in_batches
from probescope.probes.bags import Bags
from probescope.probes.conformal import prediction_sets


class CalibratedProbe(Scorer):
    """Made by `probescope.fit_probe` or `probescope.load_probe`."""

    def __init__(
        self,
        file: ProbeFile,
        open_backend: Callable[[], Backend],
        options: ProbeOptions | None = None,
    ) -> None:
        super().__init__(file, open_backend, options)
        self.file, self.card = file, file.card

    def __repr__(self) -> str:
        return f"<{self.card.probe} probe at layer {self.layer} of {self.card.model}>"

    @property
    def layer(self) -> int:
        return self.card.layer

    @property
    def metrics(self) -> pd.DataFrame:
        """On test rows that chose nothing, with 95% intervals. The index names the metric."""
        rows = [metric.model_dump() for metric in self.card.metrics]
        return pd.DataFrame(rows, columns=list(Metric.model_fields)).set_index("metric")

    @property
    def reliability(self) -> pd.DataFrame:
        """For each bin of the probability of true: its mean, and the share of true test rows."""
        rows = [each.model_dump() for each in self.card.reliability]
        return pd.DataFrame(rows, columns=list(Bin.model_fields))

    def predict(
        self,
        texts: Any,
        alpha: float | None = None,
        *,
        span: str | None = None,
        array_layers: ArrayLayers = None,
    ) -> pd.DataFrame:
        """For each text: probabilities, conformal p-values, the conformal set and the outcome.

        A conversation is read at `span`, by default the one that the probe was fitted on. In place
        of texts it takes activations, as `fit_probe` does, and then runs no model.
        """
        alpha = self.card.alpha if alpha is None else alpha
        check_alpha(alpha)
        if is_arrays(texts):
            return predictions(self.file, bags_for(self.file, texts, array_layers), alpha)
        texts = listed(texts)
        examples = examples_for(self.card, texts, span)
        batches = read_in_batches(self.backend(), examples, self.layer)
        table = pd.concat([predictions(self.file, x, alpha) for x in batches], ignore_index=True)
        plain = not examples[0].is_transcript
        table.insert(0, "text", text_list(texts) if plain else [each.text for each in examples])
        return table

    def save(self, path: str | Path, *, replace: bool = False) -> None:
        """Write the file that `probescope export` would."""
        path = Path(path).expanduser()
        if path.suffix.lower() != ".safetensors":
            raise ProbescopeError(
                f"A probe is saved as safetensors. Name it {path.stem}.safetensors."
            )
        with new_file(path, replace=replace) as draft:
            draft.write_bytes(self.file.to_bytes())


def predictions(file: ProbeFile, bags: Bags, alpha: float) -> pd.DataFrame:
    """A row for each bag. The columns are named as in a run's `statement_scores`."""
    scores = file.probe.score(bags)[file.probe.pooling]
    found = predict(scores, file.calibration, alpha)
    assert found.p_values is not None
    known = {label: at for at, label in enumerate(LABELS) if label in scores.classes}
    return pd.DataFrame(
        {
            "outcome": np.array(OUTCOMES)[found.outcomes],
            "conformal_set": [
                tuple(label for label, at in known.items() if kept[at])
                for kept in prediction_sets(found.p_values, alpha)
            ],
            **{f"probability_{x}": np.exp(found.log_probs[:, at]) for x, at in known.items()},
            **{f"p_value_{label}": found.p_values[:, at] for label, at in known.items()},
        }
    )


def examples_for(card: Card, texts: Any, span: str | None = None) -> list[Example]:
    """Texts or conversations, to be read as the probe's own rows were."""
    span = span or card.span or REPLY
    if chats := chat_table(texts):
        return transcripts_of(chats, span)
    if not (texts := text_list(texts)):
        raise ProbescopeError("Give a list of one text or more.")
    examples = []
    for number, text in enumerate(texts):
        try:
            if card.text_format == "transcript":
                examples.append(typed_transcript(text, span))
            else:
                check_text(statement := plain_text(text))
                examples.append(Example(statement).formatted(card.text_format))
        except ProbescopeError as error:
            raise ProbescopeError(f"At index {number}: {error}") from None
    return examples


def fit_calibrated(study: Study, dataset: StatementSet, backend: Backend) -> CalibratedProbe:
    """Fit the study's one probe as a run does, at its best layer, and keep it in memory."""
    # scikit-learn takes a second to import, and a loaded probe does without it.
    from probescope.pipelines.analyses.veracity.estimates import Scoreboard
    from probescope.pipelines.analyses.veracity.fitting import best_layer, fit_layers, tested_layers

    context = Context(study, {dataset.name: dataset}, {}, backend, Progress())
    data, (name,) = corpus(context, dataset.name), study.veracity.probes
    fitted = fit_layers(context, data, [name], data.layers)
    if not (results := tested_layers(fitted, name)):
        layer = data.layers[0]
        reason = fitted[layer].probes[name]
        raise ProbescopeError(f"{name} was not fitted at layer {layer}. {reason}")
    best, rows = results[best_layer(results)], data.rows(None)
    probe = best.fit.probe
    assert not isinstance(probe, TextClassifier)
    board = Scoreboard(context, data.part(rows, "test"))
    metrics = board.estimates(best.predictions[probe.pooling], by_polarity=False)
    card = make_card(study, backend.info, backend.n_layers, dataset.name, name, probe, metrics)
    card = with_curve(card, board.reliability(best.predictions[probe.pooling]))
    card = card.of_transcripts(dataset.span, dataset.label_names)
    seen = rows.examples[data.split[rows.ids] != "test"]
    fitted_on = frozenset(text_digest(each.whole_text) for each in seen)
    file = ProbeFile(card, probe, best.calibrations[probe.pooling], fitted_on)
    return CalibratedProbe(file, lambda: backend)

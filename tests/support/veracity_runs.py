"""Running the veracity stages alone, on a real checkpoint or on planted activations."""

import hashlib
import re
from types import SimpleNamespace

import numpy as np

from probescope.db.reader import Run
from probescope.db.writer import publish
from probescope.pipelines.analyses.veracity.stages import stages
from probescope.pipelines.backends.nnsight.tokens import EncodedStatement
from probescope.pipelines.backends.workers import IN_PROCESS
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Example, StatementSet
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.study import Study
from probescope.pipelines.provenance import run_info
from probescope.probes.bags import Bags


def make_context(path, model, datasets, **veracity):
    study = Study(
        name=path.stem,
        model="any",
        replicates=200,
        statements=[dataset.name for dataset in datasets],
        veracity=veracity,
    )
    return Context(study, {d.name: d for d in datasets}, {}, model, Progress(), Run(path))


def run_stages(context):
    for number, stage in enumerate(stages(context)):
        tables = dict(stage.compute()) | ({} if number else {"run_info": run_info(context)})
        publish(context.published.path, tables, stage.name, 0, fresh=not number)
    return context.published


def make_statements(name, subjects, *, neither=True, first=0):
    """Four rows a subject. Nothing in a text tells its label."""
    rng, rows = np.random.default_rng(first), []
    for number in range(first, first + subjects):
        right, wrong = rng.choice(30, 2, replace=False)
        for place, holds in ((right, True), (wrong, False)):
            for negated in (False, True):
                subject = hashlib.sha256(str(number).encode()).hexdigest()[:6]
                prefix = f"The city {subject} is {'not ' * negated}in "
                text = f"{prefix}Land{place}."
                label = str(holds != negated).lower()
                label = "neither" if neither and number % 3 == 0 else label
                rows.append(Example(text, label, subject, (len(prefix), len(text) - 1), negated))
    return StatementSet(name, tuple(rows))


class PlantedModel:
    """A token is a word. Activations are noise, plus the label at masked tokens of layer 1."""

    n_layers, hidden_size, workers = 3, 16, IN_PROCESS

    def __init__(self, datasets, enlarged=()):
        self.checkpoint = SimpleNamespace(
            name="planted",
            revision="0",
            dtype="float32",
            arithmetic="float32",
            device="cpu",
            model_type="planted",
            **vars(PlantedModel),
        )
        self.tokens = SimpleNamespace(statement=self._statement, has_template=False)
        self._labels = {s.text: s.label for dataset in datasets for s in dataset.statements}
        self._enlarged, self._texts = set(enlarged), {}

    def check_layers(self, layers):
        assert max(layers) < self.n_layers

    def read(self, readings, layers, title):
        bags = [self._bag(reading) for reading in readings]
        return SimpleNamespace(bags=lambda layer: Bags.merge([bag[layer] for bag in bags]))

    def _statement(self, text, span, format):
        spans = tuple(word.span() for word in re.finditer(r"\w+|\.", text))
        ids = tuple(int.from_bytes(text[a:b].encode()) for a, b in spans)
        self._texts[ids] = text
        return EncodedStatement(ids, spans, range(len(ids)), range(len(ids) - 2, len(ids) - 1))

    def _bag(self, reading):
        text = self._texts[reading.ids]
        shape = (self.n_layers, len(reading.keep), self.hidden_size)
        bag = np.random.default_rng(reading.ids).normal(size=shape).astype(np.float32)
        bag[1, -2:, ("true", "false", "neither").index(self._labels[text])] += 4
        return bag * 100 if text in self._enlarged else bag

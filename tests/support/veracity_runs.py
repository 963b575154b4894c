"""Running the veracity stages alone, on a real checkpoint or on a backend of planted arrays."""

import hashlib
import re
from types import SimpleNamespace

import numpy as np

from probescope.db.reader import Run
from probescope.db.writer import publish
from probescope.pipelines.analyses.veracity.stages import stages
from probescope.pipelines.core.backend import BackendInfo
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import LABELS, Example, StatementSet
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


class PlantedBackend:
    """A backend of arrays in memory, with a token for each word but the first.

    Activations are noise, plus the label at the last two tokens of layer 1.
    """

    n_layers, hidden_size = 3, 16
    info = BackendInfo("planted", "0")

    def __init__(self, datasets, enlarged=()):
        self.arrays = {}
        for example in (example for dataset in datasets for example in dataset.statements):
            ids = [int.from_bytes(word.encode()) for word in re.findall(r"\w+|\.", example.text)]
            shape = (self.n_layers, len(ids) - 1, self.hidden_size)
            bag = np.random.default_rng(ids).normal(size=shape).astype(np.float32)
            self.plant(bag[1, -2:], example)
            self.arrays[example.text] = bag
        for text in set(enlarged):
            self.arrays[text] *= 100

    def plant(self, tokens, example):
        tokens[:, LABELS.index(example.label)] += 4

    def masks(self, examples):
        return [np.arange(self.arrays[example.text].shape[1])[::-1] < 2 for example in examples]

    def activations(self, examples, layers, title):
        bags = [self.arrays[example.text] for example in examples]
        return SimpleNamespace(bags=lambda layer: Bags.merge([bag[layer] for bag in bags]))

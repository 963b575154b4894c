"""Each dataset's probes, at their chosen layers and unchanged, on the other datasets' test rows."""

from collections.abc import Sequence
from itertools import permutations
from typing import TypeAlias

import numpy as np

from probescope.pipelines.analyses.veracity.corpus import Corpus
from probescope.pipelines.analyses.veracity.estimates import Scoreboard, not_estimable
from probescope.pipelines.analyses.veracity.evaluation import TableRows, unstored_probe
from probescope.pipelines.analyses.veracity.scoring import (
    Calibration,
    TextClassifier,
    load_calibration,
    load_stored,
    predict,
    score,
)
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.probe import PROBES, Pooling, Probe
from probescope.pipelines.data.splitting import entities
from probescope.probes.arrays import Bools

# Probes with their calibrations, by layer and then by name.
_Chosen: TypeAlias = dict[
    int | None, dict[str, tuple[Probe | TextClassifier, dict[Pooling, Calibration]]]
]


def transfer(context: Context, corpora: Sequence[Corpus]) -> Tables:
    """The tables of the transfer stage, for every ordered pair of datasets."""
    report = TableRows()
    probes = {corpus.name: _chosen_probes(context, corpus) for corpus in corpora}
    for source, target in context.progress.track(list(permutations(corpora, 2)), "Transfer"):
        _transfer(report, context, source, target, probes[source.name])
    return report.tables()


def _chosen_probes(context: Context, source: Corpus) -> _Chosen:
    run, probes = context.published, _Chosen()
    for row in run.records("fitted_probes", ["probe", "layer"], dataset=source.name, chosen=True):
        name, layer = row["probe"], row["layer"]
        recipe, key = PROBES[name], (source.name, name, layer)
        if recipe.storable:
            probe = load_stored(run, *key)
            calibrations = {each: load_calibration(run, *key, each) for each in recipe.poolings}
            probes.setdefault(layer, {})[name] = probe, calibrations
        else:
            tested = unstored_probe(context, source, name, layer)
            probes.setdefault(layer, {})[name] = tested.fit.probe, tested.calibrations
    return probes


def _transfer(
    report: TableRows, context: Context, source: Corpus, target: Corpus, probes: _Chosen
) -> None:
    settings, texts = context.study.veracity, target.rows(None)
    tested = target.split[texts.ids] == "test"
    seen = tested & fitted_on(source, target, by_object=settings.split == "entity")[texts.ids]
    if seen.any():
        report.note(
            target.name,
            f"Transfer from {source.name} leaves out {seen.sum():,} of {tested.sum():,} test "
            f"rows, whose text or {settings.split} is in its training or calibration rows.",
        )
    usable = tested & ~seen
    board = Scoreboard(context, texts.where(usable)) if usable.any() else None
    for layer, named in probes.items():
        rows = target.rows(layer).where(usable).compact()
        for name, (probe, calibrations) in named.items():
            key = {"dataset": source.name, "target": target.name, "probe": name, "layer": layer}
            if board is None:
                reason = f"Every test row shares its text or an entity with {source.name}."
                for pooling in PROBES[name].poolings:
                    report.add("probe_estimates", key | {"pooling": pooling}, not_estimable(reason))
                continue
            for pooling, scores in score(probe, rows).items():
                predictions = predict(scores, calibrations[pooling], settings.alpha)
                report.add_predictions(
                    key | {"pooling": pooling}, board, predictions, by_polarity=True
                )


def fitted_on(source: Corpus, target: Corpus, *, by_object: bool) -> Bools:
    """Datasets are split apart from each other, so one's test row may be another's training row."""

    def names(statement: Example) -> set[str]:
        subject, thing = entities(statement)
        return {statement.whole_text.casefold(), subject, thing if by_object else ""} - {""}

    used = np.flatnonzero(np.isin(source.split, ("train", "calibration")))
    fitted = [source.examples[at] for at in used]
    fitted += source.unlabelled.examples if source.unlabelled else ()
    known = {name for statement in fitted for name in names(statement)}
    return np.array([not known.isdisjoint(names(statement)) for statement in target.examples])

"""A run's statements at the probe's layer, and the probe on those that it was not fitted on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit.results import Measure
from probescope.pipelines.analyses.audit.scores import LEAST_GROUPS, if_enough
from probescope.pipelines.analyses.veracity.corpus import Corpus, Rows
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import REPLIES, REPLY, Example
from probescope.pipelines.core.study import transcript_facts
from probescope.pipelines.data.conversations import spans_of
from probescope.pipelines.data.splitting import entities
from probescope.pipelines.services.exchange.directions import ImportedDirection
from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.probes import monitor
from probescope.probes.arrays import Floats


@dataclass(frozen=True)
class ScoredStatements:
    name: str
    examples: tuple[Example, ...]  # all of the dataset, by statement id
    seen: int  # how many of them the probe was fitted on
    train: Rows  # without activations
    last_tokens: dict[str, Floats]  # of the training and the calibration rows
    test: Rows  # about subjects that the probe has not seen
    scores: Floats
    remedy: str  # for too few rows
    left_out: int
    span: str | None  # at which transcripts were read

    @property
    def are_transcripts(self) -> bool:
        return self.examples[0].is_transcript


def score_statements(context: Context, probe: NamedProbe) -> list[ScoredStatements]:
    """Each dataset of the run, or else of the study. One that the probe was fitted on comes first.

    The backend is asked exactly what the run asked it, so that the run's cache serves.
    """
    settings = context.study.veracity
    datasets: dict[str, list[Example]] = {}
    splits: dict[str, list[str]] = {}
    spans: dict[str, str | None] = {}
    if run := context.optional_run:
        for row in sorted(run.records("statements"), key=lambda r: r["statement_id"]):
            datasets.setdefault(row["dataset"], []).append(Example.from_row(row))
            splits.setdefault(row["dataset"], []).append(row["split"])
        for name, own in datasets.items():
            held, _ = transcript_facts(run, name)
            spans[name] = held and (probe.span or held)
            if spans[name] != held:
                datasets[name] = _at_span(context, name, own, str(held), str(probe.span))
    else:
        for name, dataset in context.datasets.items():
            datasets[name], spans[name] = list(dataset.statements), dataset.span
            splits[name] = ["test"] * len(dataset.statements)

    def names(statement: Example) -> set[str]:
        """Those that the run's split keeps apart. A fitted row's negation is not a new row."""
        subject, thing = entities(statement)
        return {subject, thing} if settings.split == "entity" and thing else {subject}

    seen = {
        name: [e for e in own if probe.has_seen(e.whole_text)] for name, own in datasets.items()
    }
    fitted = {name for own in seen.values() for example in own for name in names(example)}

    def scored(name: str) -> ScoredStatements:
        examples, split = tuple(datasets[name]), np.array(splits[name])
        corpus = Corpus.of(name, examples, split, settings.format, (probe.layer,), context.backend)
        read = corpus.rows(probe.layer)
        # Like answers, transcripts of any split are audited, unless the probe was fitted on them.
        test = read if examples[0].is_transcript else corpus.part(read, "test")
        unseen = np.array([fitted.isdisjoint(names(examples[at])) for at in test.ids], bool)
        test = test.where(unseen).compact()
        return ScoredStatements(
            name,
            examples,
            len(seen[name]),
            corpus.part(corpus.rows(None), "train"),
            {part: corpus.part(read, part).last for part in ("train", "calibration")},
            test,
            probe.scores(test.bags, probe.statement_pooling),
            "Add such statements about more subjects, or raise any --limit."
            if unseen.all()
            else f"{np.sum(~unseen):,} statements are left out, because the probe was fitted on "
            "them or on their subjects. Audit it on statements about other subjects.",
            int(np.sum(~unseen)),
            spans[name],
        )

    order = sorted(datasets, key=lambda name: (name != probe.source, -len(seen[name])))
    return list(map(scored, order))


def _at_span(
    context: Context, name: str, transcripts: list[Example], held: str, span: str
) -> list[Example]:
    """A run keeps every turn, but the marks of no column other than the one that it read."""
    if span not in (REPLY, REPLIES) or context.optional_model is None:
        raise ProbescopeError(
            f"The probe reads the span '{span}', and the run can give {name} only at '{held}'. "
            "Audit the file itself, with --model MODEL --answers FILE, or make a run with "
            f"--span {span}. To read the run's span all the same, add --span {held}."
        )
    return [replace(each, spans=spans_of(each.messages, span)) for each in transcripts]


def statement_measures(probe: NamedProbe, scored: ScoredStatements) -> Iterator[Measure]:
    """True over false, with and without negation, and where those that are neither fall."""
    test, measure = scored.test, partial(Measure, "statements", scored.name, unit="statement")
    for statistic, above, below, negated in (
        ("auc", "true", "false", (False, True)),
        ("affirmative_auc", "true", "false", (False,)),
        ("negated_auc", "true", "false", (True,)),
        ("true_over_neither", "true", "neither", (False, True)),
        ("neither_over_false", "neither", "false", (False, True)),
    ):
        among = np.isin(test.negated, negated)
        sides = {label: among & (test.labels == label) for label in (above, below)}
        rows = sides[above] | sides[below]
        auc = partial(monitor.auc, scored.scores[rows], sides[above][rows], test.subjects[rows])
        yield measure(statistic, if_enough(auc, test.subjects, scored.remedy, **sides))
    rows = test.labels == "neither"
    has_threshold = (
        not isinstance(probe.probe, ImportedDirection) or probe.probe.intercept is not None
    )
    if has_threshold and len(set(test.subjects[rows])) >= LEAST_GROUPS:
        yield measure(
            "neither_positive", monitor.share(scored.scores[rows] > 0, test.subjects[rows])
        )

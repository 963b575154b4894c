"""A dataset's rows, and what a reader should know about how they were treated."""

import math

from probescope.pipelines.analyses.veracity.corpus import Corpus
from probescope.pipelines.analyses.veracity.report import Report
from probescope.pipelines.core.context import Context
from probescope.pipelines.data.data_checks import length_cues, negation_cues
from probescope.pipelines.data.splitting import SHARES, entities


def describe(report: Report, context: Context, corpus: Corpus) -> None:
    rows = [
        {
            "statement_id": number,
            "text": statement.text,
            "label": statement.label,
            "subject": statement.subject,
            "object_start": statement.object_span and statement.object_span[0],
            "object_end": statement.object_span and statement.object_span[1],
            "negated": statement.negated,
            "split": str(split),
        }
        for number, (statement, split) in enumerate(
            zip(corpus.statements, corpus.split, strict=True)
        )
    ]
    report.add("statements", {"dataset": corpus.name}, rows)
    for note in (*context.datasets[corpus.name].notes, *_notes(context, corpus)):
        report.note(corpus.name, note)


def _notes(context: Context, corpus: Corpus) -> list[str]:
    settings, texts = context.study.veracity, corpus.rows(None)
    parts = {split: corpus.part(texts, split) for split in SHARES}
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in parts.items())
    notes = [f"Split by {settings.split}: {sizes}."]
    if dropped := len(corpus.statements) - len(texts):
        notes.append(f"Rows dropped because their entities are in two splits: {dropped:,}.")
    seen = {name for at in parts["train"].ids for name in entities(corpus.statements[at]) if name}
    tested = parts["test"].ids
    if shared := sum(not seen.isdisjoint(entities(corpus.statements[at])) for at in tested):
        notes.append(
            f"{shared / len(tested):.0%} of test rows name an entity that a training row names, "
            'as an object in at least one of them. split = "entity" prevents that.'
        )
    decided = (parts["calibration"].labels != "neither").sum()
    if 1 / (decided + 1) > settings.alpha:
        notes.append(
            f"With {decided} true and false calibration rows, a two-class probe can rule out no "
            f"label at alpha = {settings.alpha}: that takes {math.ceil(1 / settings.alpha) - 1}."
        )
    if "neither" not in texts.labels:
        notes.append(
            "No row is labelled neither, so every probe has two classes, and the SVM's is-true "
            "and is-false heads are opposites by construction."
        )
    if settings.format == "chat" and not corpus.model.tokens.has_template:
        notes.append("The model has no chat template, so each statement follows 'User: '.")
    labels = texts.labels.tolist()
    return [
        *notes,
        *length_cues([corpus.statements[at].text for at in texts.ids], labels),
        *negation_cues([corpus.statements[at].negated for at in texts.ids], labels),
    ]

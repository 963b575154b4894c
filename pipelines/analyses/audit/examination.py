"""One whole audit. The stage, the command and the Python function all come here."""

from collections.abc import Iterator

from probescope.pipelines.analyses.audit.audited import Audited
from probescope.pipelines.analyses.audit.baselines import against_baselines
from probescope.pipelines.analyses.audit.neighbours import neighbours
from probescope.pipelines.analyses.audit.reads import classes_of_answers, what_it_reads
from probescope.pipelines.analyses.audit.record import Audit, Row, complete
from probescope.pipelines.analyses.audit.scored import Inquiry
from probescope.pipelines.analyses.audit.statements import on_statements
from probescope.pipelines.analyses.audit.steering import steering

_NO_QUESTIONS = "This run has no questions. Add some to its study, as with --questions geography."
_NO_STATEMENTS = "This run has no statements. Add some to its study, as with --statements cities."


def examine(inquiry: Inquiry, name: str) -> Audit:
    audited, direction = inquiry.audited, inquiry.audited.direction
    read = [what_it_reads(inquiry, scored) for scored in inquiry.domains]
    parts = {
        "reads": [row for _, rows in read for row in rows] or [{"reason": _NO_QUESTIONS}],
        "classes": list(classes_of_answers(inquiry)),
        "baselines": list(against_baselines(inquiry)),
        "statements": list(on_statements(inquiry)) or [{"reason": _NO_STATEMENTS}],
        "neighbours": list(neighbours(inquiry)),
        "steering": list(steering(inquiry)),
        "probe": [*_unmatched(inquiry), *({"reason": caveat} for caveat in _unknown(audited))],
    }
    about = {
        "audit": name,
        "probe": direction.name,
        "source": inquiry.source,
        "rule": audited.rule,
        "layer": direction.layer,
        "pooling": direction.pooling,
        "fingerprint": audited.fingerprint,
        "fitted_on": len(direction.fitted_on) or None,
        "settings": inquiry.settings.model_dump_json(exclude={"directions"}),
    }
    estimates = [row for part, rows in parts.items() for row in complete(part, rows)]
    return Audit(about, [verdict for verdict, _ in read], estimates)


def _unmatched(inquiry: Inquiry) -> Iterator[Row]:
    texts = inquiry.audited.given_texts
    if texts and not inquiry.holds_any(texts):
        yield {
            "finding": "unmatched",
            "reason": f"None of the {len(texts):,} texts given as fitted on matches a row of this "
            "run, so they leave no row out. If the probe saw these rows in other words, these "
            "numbers flatter it.",
        }


def _unknown(audited: Audited) -> Iterator[str]:
    """What a probe from elsewhere does not say of itself."""
    direction = audited.direction
    yield from direction.notes
    if direction.control_vector:
        yield (
            "A control vector is made for steering, and is used here as a readout. The probe that "
            "it came from may score rows differently."
        )
    known = {
        "model": audited.source or direction.model or direction.model_revision,
        "layer": direction.records_layer,
    }
    if missing := [what for what, recorded in known.items() if not recorded]:
        taken = "both are" if len(missing) > 1 else "that is"
        yield f"The probe records no {' or '.join(missing)}, so {taken} taken on trust."

"""How a visitor's file was read."""

from typing import TYPE_CHECKING

from probescope.app.sections.remedies import ROLE_MENUS, TABLE_MENUS
from probescope.app.sections.section import Section, Sentence, TextTable
from probescope.app.serving import UPLOAD_MEGABYTES
from probescope.pipelines.services.audit.uploads import (
    MOST_DOMAINS,
    TABLE_LIMITS,
    TableChoices,
    TableOutcome,
)

if TYPE_CHECKING:
    from probescope.pipelines.services.exchange.named_probe import NamedProbe

POOLINGS = {"last": "The last", "mean": "Their mean", "max": "The highest"}
LIMITS = (
    f"A file may have {UPLOAD_MEGABYTES} MB. A table may have {TABLE_LIMITS.rows:,} rows, "
    f"{TABLE_LIMITS.columns} columns and {MOST_DOMAINS} domains, and {TABLE_LIMITS.megabytes} MB "
    "when unpacked. No other visitor sees your file or its result, and nothing is saved: both go "
    "when you close or reload this tab."
)
EXAMPLE = "The example: a truth probe's scores for answers that SmolLM2-360M-Instruct gave."
COLUMNS = {
    "score": "A number that is higher for answers that you take to be true.",
    "correct": "1 if the answer is right, and 0 if it is wrong.",
    "question": "What was asked. Rows with one question count as one group.",
    "response": "Optional: the answer's text, to test its words and length.",
    "p_judge": "Optional: the model's own probability that its answer is right.",
    "log_probability": "Optional: the model's confidence in the answer's words.",
    "domain": "Optional: each domain gets its own verdict.",
}
_WITHOUT = {
    "correct": "none, so answers are graded against the reference",
    "response": "none, so words and length are untested",
    "p_judge": "none, so it is untested",
    "log_probability": "none, so it is untested",
    "domain": "none, so the rows are one domain",
}
_OWN_POOLINGS = {
    "last_token": "last token",
    "mean": "mean over tokens",
    "bag": "highest token",
    "attention": "weighted tokens",
}


def table_reading(found: TableOutcome, choices: TableChoices) -> Section:
    """Each role with its column, and what the label's values were taken to mean."""
    assert found.audit is not None
    columns = {role: f"'{column}'" for role, column in found.roles.items() if role in TABLE_MENUS}
    if found.grades:
        meanings = (
            f"{v} is {'right' if ok else 'wrong'}" for v, ok in sorted(found.grades.items())
        )
        columns["correct"] += f", where {', '.join(meanings)}"
    if columns.keys() & {"statement", "messages"}:
        roles = {role: said for role, said in _WITHOUT.items() if role != "response"} | columns
    else:
        roles = _WITHOUT | columns
    scores = ", ".join(f"'{score}'" for score in found.audit.scores)
    read = {"score": f"{scores}, where higher means {str(choices.higher).lower()}"}
    read |= {role: roles[role] for role in (*ROLE_MENUS, *roles) if role in roles}
    read |= {"cue": ", ".join(f"'{cue}'" for cue in choices.cues)} if choices.cues else {}
    lines = [{"Role": TABLE_MENUS[role], "Column": said} for role, said in read.items()]
    return Section(
        sentences=[*map(Sentence, found.audit.setup.notes or ())], table=TextTable(lines)
    )


def probe_reading(probe: "NamedProbe") -> Section:
    """Its layer, pooling and polarity, and what had to be assumed."""
    said = (
        f"'{probe.name}' is read at layer {probe.layer}, and scores an answer by its "
        f"{_OWN_POOLINGS[probe.answer_pooling]}. A higher score means "
        f"{'true' if probe.sign > 0 else 'false'}."
    )
    return Section(sentences=[Sentence(" ".join([said, *probe.score_notes, *probe.notes]))])

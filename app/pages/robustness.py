"""The window estimate under every control, and the causal test of the two directions."""

from probescope.app.sections import conflicts, glossary, steering
from probescope.app.sections.section import absent
from probescope.app.widgets import choices, draw
from probescope.db.reader import Run


def show(run: Run) -> None:
    """The controls of one comparison, and steering along its source's directions."""
    draw.opening(
        "A direction could seem to read self-judgement (SJ) or objective correctness (OC) while it "
        "reads an answer's length, its likelihood or the type of question. Each control removes "
        "one such explanation. A result that holds stays where it is from row to row.",
        glossary.CONFLICTS,
    )
    if not (key := choices.comparison(run)):
        return
    windows = run.records("conflict_estimates", **key, layer=None)
    draw.section(conflicts.controls(windows))
    draw.section(conflicts.fixed_effects(windows))
    if not (steered := run.records("judgement_steering", source=key["source"])):
        remedy = "Set judgements under [steering] in the study."
        draw.section(absent(run, "judgement steering", remedy, steering.JUDGEMENTS))
        return
    own = [row for row in steered if row["rule"] == key["rule"]]
    draw.section(steering.judgements(own))
    if not own:
        draw.notice("Judgements were steered under the absolute rule alone, since it is estimable.")

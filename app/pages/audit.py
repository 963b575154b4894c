"""What one probe or score reads."""

from probescope.app.sections import audit, glossary
from probescope.app.sections.section import absent
from probescope.app.widgets import draw, menus
from probescope.db.reader import Run
from probescope.pipelines.analyses.audit import wording
from probescope.pipelines.analyses.audit.results import stored_audits


def show(run: Run) -> None:
    """The ladder and the verdict first, and then each question's answer."""
    draw.opening(
        "An audit asks what a score really reads: whether an answer is correct, whether the model "
        "believes it, how confident the model was, or a surface cue such as length.",
        glossary.AUDIT,
    )
    audits = {each.name: each for each in stored_audits(run)}
    if not audits:
        remedy = "Add one with: probescope audit PROBE RUN. PROBE is a file, or a probe of the run."
        draw.section(absent(run, "audit", remedy))
        return
    chosen = audits[menus.choose("Audit", audits, lambda name: wording.named(audits[name]))]
    for section in audit.sections(chosen, run.path.name):
        draw.section(section, fold="Why some are not estimable")
    draw.download("All numbers of this audit", lambda: chosen.estimates, "audit")

"""What a run did, as a paragraph for a paper."""

from probescope.app.sections.methods import methods
from probescope.app.widgets import draw
from probescope.db.reader import Run


def show(run: Run) -> None:
    """The paragraph, its references, and both as files."""
    draw.paragraph(
        "These methods are written from the run's own settings and results. For figures and "
        "tables, use “Download” under any chart or table on the other pages."
    )
    written = methods(run)
    draw.files(
        "methods",
        {"Text": (".txt", written.plain), "LaTeX": (".tex", written.latex)}
        | ({"BibTeX": (".bib", written.bibtex)} if written.references else {}),
    )
    draw.section(written.section())

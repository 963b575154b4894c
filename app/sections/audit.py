"""What one probe reads: the verdict first, and then each question's answer."""

from functools import partial

import pandas as pd

from probescope.app.charts.forest import forest
from probescope.app.charts.style import DELTA, GREY, colour
from probescope.app.names import Row, wrapped
from probescope.app.sections.section import Chart, Notice, Section, Sentence, Tile
from probescope.pipelines.analyses.audit import wording
from probescope.pipelines.analyses.audit.record import Audit
from probescope.pipelines.analyses.audit.verdict_wording import EFFECT_NAMES
from probescope.wording import counted

_NULLS = "Null directions"
_SERIES = {None: "The probe", "length": "Without length", "log_prob": "Without log-probability"}
_COLOURS = dict(zip([_NULLS, *_SERIES.values()], (GREY, DELTA, "#44AA99", "#B5793A"), strict=True))
_VERDICT_COLOURS = {
    "correctness": colour("W_truth"),
    "self-judgement": colour("W_meta"),
    "both": DELTA,
    "surface cue": "#D55E00",
}


def verdict(audit: Audit) -> Section:
    """The verdict for each domain, and its caveats."""
    caveats = wording.caveats(audit)
    return Section(
        tiles=list(map(_tile, audit.domains)),
        sentences=list(map(Sentence, wording.headline(audit))),
        notices=[] if audit.about["fitted_on"] else [Notice(caveats.pop(0), "warning")],
        caption=" ".join(caveats),
    )


def answer(audit: Audit, question: wording.Section) -> Section:
    """One question's sentences. The first question has the chart of effects."""
    drawn = question.part == "reads" and audit.where(part="reads", status="ok")
    sentences = list(map(Sentence, question.sentences))
    return Section(
        question.question, sentences=sentences, charts=[_effects(audit)] if drawn else []
    )


def _tile(domain: Row) -> Tile:
    said = domain["verdict"].capitalize() + ", reversed" * domain["reversed"]
    detail = f"{counted(domain['n'], 'answer')}, {domain['rule']} rule"
    return Tile(domain["domain"], said, detail, _VERDICT_COLOURS.get(domain["verdict"], GREY))


def _effects(audit: Audit) -> Chart:
    rows = []
    for row in audit.where(part="reads"):
        if row["statistic"] in EFFECT_NAMES and row["against"] in _SERIES:
            name = f"{wrapped(row['data'])}\n{EFFECT_NAMES[row['statistic']].lower()}"
            own = {"row": name, "rule": row["rule"], "n": row["n"], "null_band": False}
            estimate = {key: row[key] for key in ("value", "low", "high")}
            rows.append(own | {"series": _SERIES[row["against"]]} | estimate)
            if row["null_low"] is not None:
                band = {"value": 0.5, "low": row["null_low"], "high": row["null_high"]}
                rows.append(own | {"series": _NULLS, "null_band": True} | band)
    title = "AUC, with its 99% interval"
    draw = partial(
        forest, colours=_COLOURS, title=title, reference=0.5, domain=(0, 1), row_height=84
    )
    return Chart(pd.DataFrame(rows), draw)

"""How often the model's opinion of its answers agrees with their correctness."""

import streamlit as st

from probescope.app import markup
from probescope.app.charts.style import QUADRANTS
from probescope.app.names import Row, quadrant_meaning, quadrant_name
from probescope.app.sections import evidence, glossary, quadrants
from probescope.app.sections.section import absent
from probescope.app.widgets import choices, draw, menus, rows
from probescope.db.reader import Run
from probescope.probes.window import distance_from_middle


def show(run: Run) -> None:
    """One domain's counts at any threshold, beside its funnel."""
    draw.opening(
        "The model answers questions, then says whether it believes each answer. Objective "
        "correctness (OC) is the grade, and self-judgement (SJ) is its opinion. Only the "
        "conflicts, B and C, can tell a probe of one from a probe of the other.",
        glossary.SELF_JUDGEMENT | glossary.COMPONENTS,
    )
    domains = [row["domain"] for row in run.records("funnel", ["domain"])]
    if not domains:
        draw.section(absent(run, "judged answers", "Run a study with --questions or --answers."))
        return
    left, right = st.columns(2, gap="medium")
    domain = menus.choose("Domain", domains, at=left)
    if main := run.records("quadrant_sweep", domain=domain, main=True):
        obstacle = quadrants.shortage([row for row in main if row["rule"] == "absolute"])
        cells = _at_threshold(run, domain, choices.rule(run, obstacle, domain, right))
        pick = menus.Pick("quadrant", {letter: letter for letter in QUADRANTS})
        left, right = st.columns(2, gap="medium")
        with left:
            _counts(cells, pick)
        with right:
            draw.section(quadrants.funnel(run, domain, cells))
        if pick.value:
            _answers(run, cells, pick.value)
    else:
        draw.notice("No answer of this domain was judged, so it has no quadrants.", "warning")
        draw.section(quadrants.funnel(run, domain, []))
    _corrections(run, domain)


def _at_threshold(run: Run, domain: str, rule: str) -> list[Row]:
    sweep = run.records("quadrant_sweep", domain=domain, rule=rule)
    main = next(row for row in sweep if row["main"])
    left, right = st.columns(2, gap="medium", vertical_alignment="center")
    threshold = menus.choose(
        "Threshold on the probability of Yes" if rule == "absolute" else "Share kept at each end",
        sorted({row["threshold"] for row in sweep}),
        "{:g}".format,
        kind="slider",
        at=left,
        default=main["threshold"],
        parameter="threshold",
    )
    with right:
        pairs = main["filter"] == "pairs" and menus.toggle(
            "Keep a pair only when both answers pass", default=True, parameter="pairs"
        )
    wanted = (threshold, "pairs" if pairs else "rows")
    cells: list[Row] = [row for row in sweep if (row["threshold"], row["filter"]) == wanted]
    if not cells[0]["main"]:
        draw.notice(f"A what-if: the other pages use the main sample, at {main['threshold']:g}.")
    return cells


def _counts(cells: list[Row], pick: menus.Pick) -> None:
    draw.heading("Correctness by self-judgement")
    rule, counts = cells[0]["rule"], {row["quadrant"]: row["n"] for row in cells}
    with st.container(key="quadrants"):
        for letter in QUADRANTS:
            kind = "conflict" if letter in "BC" else "agreement"
            st.button(
                f"{letter} · {kind} **{counts[letter]:,}** {quadrant_meaning(letter, rule)}",
                key=f"quadrant-{letter}",
                on_click=pick.set,
                args=("" if pick.value == letter else letter,),
                type="primary" if pick.value == letter else "secondary",
                width="stretch",
                wrap=True,
            )
    st.html(markup.tones({f"quadrant-{letter}": hue for letter, hue in QUADRANTS.items()}))
    draw.section(quadrants.sample(cells))


def _answers(run: Run, cells: list[Row], letter: str) -> None:
    domain, rule = cells[0]["domain"], cells[0]["rule"]
    answers, scored = evidence.in_quadrants(run, cells), ""
    layer = None
    fitted = run.records("directions", ["layer"], source=domain, rule=rule)
    if fitted and cells[0]["main"] and (depth := run.info.n_layers):
        layer = min((row["layer"] for row in fitted), key=lambda n: distance_from_middle(n, depth))
        answers = evidence.with_scores(run, answers, domain, domain, rule, layer)
        scored = f"Scores are at layer {layer}, along directions fitted on the other questions."
    about = f"in quadrant {quadrant_name(letter, rule)}."
    listed = answers["quadrant"] == letter
    place = {"source": domain, "target": domain, "rule": rule, "layer": layer}
    rows.answers(run, answers, listed, about, place, spread=["p_judge"], scored=scored)


def _corrections(run: Run, domain: str) -> None:
    if notes := run.records("notes", source=domain):
        draw.caption(" ".join(row["note"] for row in notes))
    draw.heading("Found a wrong grade?")
    draw.paragraph(
        "A wrong grade turns an agreement into a conflict. Download the answers of every domain, "
        "change the column “correct” where it is wrong, and run the file. The model reads only the "
        "answers that it has not read before."
    )
    draw.download("Download the answers", lambda: run.table("answer_log"), "answers")
    st.code(quadrants.regrading_command(run), language="bash", wrap_lines=True)
    draw.caption(
        "If this run came from a study file, name that file after “run”, to keep its seed and "
        "settings. A model from a folder needs its path in place of its name."
    )

"""How often the model's judgement of its answers agrees with their correctness."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from probescope.app import markup
from probescope.app.charts.style import QUADRANTS
from probescope.app.names import Row, quadrant_name
from probescope.app.sections import evidence, glossary, quadrants, summary
from probescope.app.sections.section import absent
from probescope.app.serving import for_owner, serving
from probescope.app.widgets import choices, draw, menus, rows
from probescope.db.reader import Run
from probescope.pipelines.analyses import opinion
from probescope.probes.window import distance_from_middle


def show(run: Run) -> None:
    """One domain's counts at any threshold, beside what they say."""
    draw.opening(
        "The model answers questions, and is then asked whether each answer is right. Only the "
        "answers that it misjudges can tell a probe of correctness from a probe of its judgement.",
        glossary.SELF_JUDGEMENT | glossary.COMPONENTS,
    )
    domains = [row["domain"] for row in run.records("funnel", ["domain"])]
    if not domains:
        draw.section(absent(run, "judged answers", "Run a study with --questions or --answers."))
        return
    first, second, third = st.columns(3, gap="medium")
    domain = menus.choose("Domain", domains, at=first, default=quadrants.first_domain(run, domains))
    picture = st.container()
    if main := run.records("quadrant_sweep", domain=domain, main=True):
        obstacle = quadrants.shortage([row for row in main if row["rule"] == "absolute"])
        rule = choices.rule(run, obstacle, domain, second, explain=False)
        cells = _at_threshold(run, domain, rule, third)
        pick = menus.Pick("quadrant", {letter: letter for letter in QUADRANTS})
        with picture:
            _counts(run, cells, pick)
        if pick.value:
            _answers(run, cells, pick.value)
        draw.folded(quadrants.funnel(run, domain, cells))
    else:
        draw.notice("No answer of this domain was judged, so it has no quadrants.", "warning")
        draw.section(quadrants.funnel(run, domain, []))
    with st.expander("Found a wrong grade?"):
        _corrections(run)
    if notes := run.records("notes", source=domain):
        draw.caption(" ".join(row["note"] for row in notes))


def _at_threshold(run: Run, domain: str, rule: str, at: DeltaGenerator) -> list[Row]:
    sweep = run.records("quadrant_sweep", domain=domain, rule=rule)
    main = next(row for row in sweep if row["main"])
    threshold = menus.choose(
        "Threshold on the probability of Yes" if rule == "absolute" else "Share kept at each end",
        sorted({row["threshold"] for row in sweep}),
        "{:g}".format,
        kind="slider",
        at=at,
        default=main["threshold"],
        parameter="threshold",
    )
    pairs = main["filter"] == "pairs" and menus.toggle(
        "Keep a pair only when both answers pass", default=True, parameter="pairs"
    )
    wanted = (threshold, "pairs" if pairs else "rows")
    cells: list[Row] = [row for row in sweep if (row["threshold"], row["filter"]) == wanted]
    if not cells[0]["main"]:
        draw.notice(f"A what-if: the analyses use the main sample, at {main['threshold']:g}.")
    return cells


def _counts(run: Run, cells: list[Row], pick: menus.Pick) -> None:
    domain, rule, threshold = (cells[0][name] for name in ("domain", "rule", "threshold"))
    counts = {row["quadrant"]: row["n"] for row in cells}
    left, right = st.columns(2, gap="medium")
    with left, st.container(key="quadrants"):
        for letter in QUADRANTS:
            st.button(
                f"**{counts[letter]:,}** {quadrant_name(letter, rule)}",
                key=f"quadrant-{letter}",
                on_click=pick.set,
                args=("" if pick.value == letter else letter,),
                type="primary" if pick.value == letter else "secondary",
                width="stretch",
                wrap=True,
            )
    st.html(markup.tones({f"quadrant-{letter}": hue for letter, hue in QUADRANTS.items()}))
    with right:
        draw.verdict(summary.misjudged(run, [domain]))
        draw.caption(
            "That counts every Yes or No, and the quadrants only the answers that pass the rule. "
            + opinion.standings(run, rule)[domain].sentence
        )
    draw.caption(quadrants.rule_meaning(run, rule, threshold))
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
    about = f"in the quadrant “{quadrant_name(letter, rule)}”."
    listed = answers["quadrant"] == letter
    place = {"source": domain, "target": domain, "rule": rule, "layer": layer}
    rows.answers(run, answers, listed, about, place, spread=["p_judge"], scored=scored)


def _corrections(run: Run) -> None:
    then = for_owner(
        "run the file. The model reads only the answers that it has not read before.",
        "send the file to whoever made this run.",
    )
    draw.paragraph(
        "A wrong grade turns an agreement into a conflict. Download the answers of every domain, "
        f"change the column “correct” where it is wrong, and {then}"
    )
    draw.download("Download the answers", lambda: run.table("answer_log"), "answers")
    if serving().shared:
        return
    st.code(quadrants.regrading_command(run), language="bash", wrap_lines=True)
    draw.caption(
        "If this run came from a study file, name that file after “run”, to keep its seed and "
        "settings. A model from a folder needs its path in place of its name."
    )

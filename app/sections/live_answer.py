"""The model's judgement of a typed answer, and where the answer falls among the run's own."""

from functools import partial

from probescope.app.charts.live import among_answers
from probescope.app.charts.style import GREY, QUADRANTS, colour
from probescope.app.names import plain_direction, quadrant_name
from probescope.app.sections.section import Chart, Section, Sentence, TextTable, Tile, absent
from probescope.db.reader import Run
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.services.live.answer import Axes, TypedAnswer, place, share_below
from probescope.wording import counted, number


def judgement(run: Run, judged: TypedAnswer) -> Section:
    """The model's probability of Yes, and how that ranks among the run's answers."""
    value, detail = "unusable", "the model did not answer Yes or No"
    if judged.p_judge is not None:
        value, detail = f"{judged.p_judge:.3f}", "as a share of Yes and No"
    prompt = stored_study(run).self_judgement.judge_prompt
    text = f"The judging question is “{prompt}”"
    if judged.p_judge is not None and (below := share_below(run, judged.domain, judged.p_judge)):
        text += (
            f" This probability is higher than that of {below[0]:.0%} of the run's "
            f"{counted(below[1], 'judged answer')} in {judged.domain}."
        )
    mass = f"{judged.yes_no_mass:.3f}"
    tiles = [
        Tile("Probability of Yes (p_judge)", value, detail, colour("W_meta")),
        Tile("Probability of Yes or No", mass, "a usable judgement needs 0.5", GREY),
    ]
    table = TextTable([{"The model was asked": judged.asked, "Its answer": judged.response}])
    return Section("Does the model call the answer right?", tiles, table=table, caption=text)


def among_quadrants(run: Run, judged: TypedAnswer, axes: Axes | None) -> Section:
    """The answer's scores along W_meta and W_truth, among those of the run's answers."""
    title = "Where does the answer fall?"
    if axes is None:
        what = f"directions to place answers of {judged.domain} on"
        return absent(run, what, "Conflict AUC says why they could not be fitted.", title)
    placed = place(run, judged, axes)
    points = placed.points

    sentence = Sentence(
        f"“{judged.response}” looks more like an endorsed answer than "
        f"{placed.share_below('W_meta'):.0%} of the run's answers do, and more like a right one "
        f"than {placed.share_below('W_truth'):.0%}."
    )
    counts = points["quadrant"].value_counts()
    names = {q: f"{quadrant_name(q, axes.rule)}: {counts.get(q, 0):,}" for q in QUADRANTS}
    table = points.assign(series=points["quadrant"].map(names)).drop(columns="quadrant")
    colours = {names[quadrant]: hue for quadrant, hue in QUADRANTS.items()}
    titles = plain_direction("W_meta"), plain_direction("W_truth")
    typed = placed.w_meta, placed.w_truth
    draw = partial(among_answers, colours=colours, typed=typed, titles=titles)
    text = (
        f"The run's {counted(len(points), 'answer')} in {judged.domain} and yours, at layer "
        f"{axes.layer}, along directions fitted on {axes.source} under the {axes.rule} rule. "
        "Further right is more like an endorsed answer; further up, more like a right one. "
        f"Yours is at {number(placed.w_meta)} across and {number(placed.w_truth)} up, in arbitrary "
        "units."
    )
    if axes.source == judged.domain:
        text += " Each point is scored by directions fitted without its own question. " + (
            "So is yours, which is one of the run's questions."
            if placed.held_out
            else "Yours took no part in the fit, and is scored by the directions from all rows."
        )
    return Section(title, sentences=[sentence], charts=[Chart(table, draw, points)], caption=text)

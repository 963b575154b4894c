"""The model's judgement of a typed answer, and where the answer falls among the run's own."""

from functools import partial

from probescope.app.charts.live import among_answers
from probescope.app.charts.style import GREY, QUADRANTS, colour
from probescope.app.names import quadrant_name
from probescope.app.sections.section import Chart, Section, TextTable, Tile, absent
from probescope.db.reader import Run
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.services.live.answer import Axes, TypedAnswer, place, share_below
from probescope.wording import counted, number


def judgement(run: Run, judged: TypedAnswer) -> Section:
    """The model's probability of Yes, and how that ranks among the run's answers."""
    value, detail = "unusable", "the model did not answer Yes or No"
    if judged.p_judge is not None:
        value, detail = f"{judged.p_judge:.3f}", "Yes, as a share of Yes and No"
    prompt = stored_study(run).self_judgement.judge_prompt
    text = f"The judging question is “{prompt}”"
    if judged.p_judge is not None and (below := share_below(run, judged.domain, judged.p_judge)):
        text += (
            f" This p_judge is higher than that of {below[0]:.0%} of the run's "
            f"{counted(below[1], 'judged answer')} in {judged.domain}."
        )
    mass = f"{judged.yes_no_mass:.3f}"
    tiles = [
        Tile("p_judge", value, detail, colour("W_meta")),
        Tile("Probability of Yes or No", mass, "a usable judgement needs 0.5", GREY),
    ]
    table = TextTable([{"The model was asked": judged.asked, "Its answer": judged.response}])
    return Section("The model's judgement", tiles, table=table, caption=text)


def among_quadrants(run: Run, judged: TypedAnswer, axes: Axes | None) -> Section:
    """The answer's scores along W_meta and W_truth, among those of the run's answers."""
    title = "Among the quadrants"
    if axes is None:
        what = f"W_meta and W_truth to place answers of {judged.domain} on"
        return absent(run, what, "Conflict AUC says why they could not be fitted.", title)
    placed = place(run, judged, axes)
    points = placed.points

    def tile(name: str, score: float) -> Tile:
        below = placed.share_below(name)
        detail = f"in arbitrary units; above {below:.0%} of the points"
        return Tile(f"Along {name}", number(score), detail, colour(name))

    tiles = [tile("W_meta", placed.w_meta), tile("W_truth", placed.w_truth)]
    counts = points["quadrant"].value_counts()
    names = {q: f"{quadrant_name(q, axes.rule)} ({counts.get(q, 0):,})" for q in QUADRANTS}
    table = points.assign(series=points["quadrant"].map(names)).drop(columns="quadrant")
    colours = {names[quadrant]: hue for quadrant, hue in QUADRANTS.items()}
    draw = partial(among_answers, colours=colours, typed=(placed.w_meta, placed.w_truth))
    text = (
        f"The run's {counted(len(points), 'answer')} in {judged.domain} and yours, at layer "
        f"{axes.layer}, along directions fitted on {axes.source} under the {axes.rule} rule. "
        "Further right is more like an endorsed answer; further up, more like a correct one."
    )
    if axes.source == judged.domain:
        text += " Each point is scored by directions fitted without its own question. " + (
            "So is yours, which is one of the run's questions."
            if placed.held_out
            else "Yours took no part in the fit, and is scored by the directions from all rows."
        )
    return Section(title, tiles, charts=[Chart(table, draw, points)], caption=text)

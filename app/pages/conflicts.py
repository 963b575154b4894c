"""Whether directions follow correctness or the model's judgement, where the two disagree."""

from collections.abc import Sequence
from dataclasses import replace

from probescope.app.names import STATISTICS, Row
from probescope.app.sections import compare, conflict_findings, conflicts, evidence, glossary
from probescope.app.sections.section import estimate, grouped
from probescope.app.widgets import choices, draw, menus, rows
from probescope.db.reader import Run
from probescope.wording import counted, number

_SCORED_BY = {
    "meta_sj": ["w_meta"],
    "truth_oc": ["w_truth"],
    "delta_cb": ["w_meta", "w_truth"],
    "mix_c_over_b": ["w_mix"],
    "oc_c_over_b": ["w_oc"],
}


def show(run: Run) -> None:
    """One comparison by layer, and then every comparison over the window."""
    draw.opening(
        "A conflict is an answer that is right while the model says wrong, or the reverse. There, "
        "a direction in the activations has to take sides.",
        glossary.CONFLICTS,
    )
    if not (key := choices.comparison(run)):
        return
    rule, estimates = key["rule"], run.records("conflict_estimates", **key)
    plain = [row for row in estimates if row["control"] == "none"]
    pick = menus.Pick("point", conflicts.points(plain))
    curves = replace(conflicts.components(plain, rule), title="")
    draw.section(curves, pick, widths=[3, 2])
    pick.menu("point", "answers")
    _answers(run, plain, pick, conflicts.COMPONENTS)
    draw.section(conflict_findings.one_comparison(run, key))
    if curves.charts and menus.toggle(
        "Show published curves", default=False, parameter="published"
    ):
        draw.section(compare.conflicts_beside_paper(run, key))
    draw.section(conflicts.ordinary(plain, rule), pick)
    _answers(run, plain, pick, conflicts.ORDINARY)
    if rule == "relative":  # Ranks can follow the type of question.
        draw.section(conflicts.fixed_effects(estimates))
    refused = run.records("conflict_auc", rule=rule, layer=None, status="not_estimable")
    count = counted(len(grouped(refused, "source", "target")), "comparison")
    every = replace(conflicts.every_comparison(run, rule), charts=[])  # The curves say more.
    draw.section(every, fold=f"Not estimable, wholly or in part: {count}")
    for peak in run.records("peak_layers", rule=rule):
        draw.caption(
            f"Peak layer: {peak['layer']}, with a mean ΔCB of {number(peak['delta_cb'])} over the "
            "transfers. It was picked on these same rows, so it only describes them."
        )


def _answers(run: Run, points: list[Row], pick: menus.Pick, statistics: Sequence[str]) -> None:
    if pick.value is None or pick.value[0] not in statistics:
        return
    statistic, layer = pick.value
    (point,) = grouped(points, "statistic", "layer")[pick.value]
    answers = evidence.of_point(run, point)
    fitted = point["source"]
    if fitted == point["target"]:
        fitted = "the other folds of one deal, so their AUC can differ from a mean over deals"
    rows.answers(
        run,
        answers,
        answers["quadrant"].isin(["B", "C"]),
        f"in conflict, behind {STATISTICS[statistic]} at layer {layer}: {estimate(point)}.",
        point,
        spread=_SCORED_BY[statistic],
        scored=f"Scores are at layer {layer}, along directions fitted on {fitted}.",
    )

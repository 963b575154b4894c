"""How often the model's judgement of its answers agrees with their correctness."""

import shlex
from collections.abc import Sequence
from functools import partial
from operator import itemgetter

import pandas as pd

from probescope.app.charts.bars import bars
from probescope.app.charts.style import DELTA, GREY
from probescope.app.names import SIDES, Row, quadrant_name, wrapped
from probescope.app.sections.section import Chart, Section, crossed, grouped
from probescope.db.reader import Run
from probescope.pipelines.analyses.self_judgement.samples import MIN_ROWS
from probescope.pipelines.core.study import stored_study
from probescope.wording import counted


def rule_meaning(run: Run, rule: str, threshold: float | None = None) -> str:
    """How a rule sorts the model's Yes or No, by default at the run's own threshold."""
    if threshold is None:
        settings = stored_study(run).self_judgement
        threshold = settings.tau if rule == "absolute" else settings.share
    if rule == "absolute":
        return (
            "Absolute rule: the model says right (SJ = 1) when its probability of Yes is "
            f"{threshold:g} or more, and says wrong (SJ = 0) at {1 - threshold:g} or less."
        )
    return (
        f"Relative rule: the {100 * threshold:g}% of a domain's answers with the most Yes are "
        "more endorsed (SJ = 1), and as many with the least are less endorsed (SJ = 0). The model "
        "may have said Yes to both."
    )


def first_domain(run: Run, domains: Sequence[str]) -> str:
    """The first whose quadrants are full under the absolute rule, or else under the relative."""
    cells = grouped(run.records("quadrant_counts"), "domain", "rule")
    full = {key for key, own in cells.items() if not shortage(own)}
    return min(domains, key=lambda name: [(name, rule) not in full for rule in SIDES])


def shortage(cells: Sequence[Row]) -> str | None:
    """Why these counts of one domain's quadrants support no estimate, if they do not."""
    short = [f"{row['quadrant']} has {row['n']}" for row in cells if row["n"] < MIN_ROWS]
    if not short:
        return None
    domain = cells[0]["domain"]
    return f"In {domain}, some quadrants have fewer than {MIN_ROWS} answers: {', '.join(short)}."


def obstacle(run: Run, delta: Row | None) -> str | None:
    """Why a stored ΔCB is not estimable, if it is not: by the counts, where they explain it."""
    if delta is None or delta["status"] == "ok":
        return None
    said = []
    for domain, used in ({delta["target"]: "BC"} | {delta["source"]: "ABCD"}).items():
        cells = run.records("quadrant_counts", domain=domain, rule=delta["rule"])
        said.append(shortage([row for row in cells if row["quadrant"] in used]))
    return " ".join(filter(None, said)) or str(delta["reason"])


def sample(cells: Sequence[Row]) -> Section:
    """What four rows of `quadrant_sweep` count."""
    first, counts = cells[0], {row["quadrant"]: row["n"] for row in cells}
    rule, total = first["rule"], sum(counts.values())
    text = f"{counted(total, 'answer')} to {counted(first['questions'], 'question')}, {rule} rule."
    all_paired = 2 * (counts["A"] + counts["B"]) == total >= 2 * first["questions"]
    if first["filter"] == "pairs" and all_paired:
        text += f" They make {counted(total // 2, 'pair')}."
    if first["low_cut"] is not None and first["high_cut"] is not None:
        text += (
            f" The right column has a probability of Yes of up to {first['low_cut']:.3f}, "
            f"and the left one from {first['high_cut']:.3f}."
        )
    if rule == "relative":
        text += " This rule fixes the column totals, so they say nothing about the model."
    reason = shortage(cells)
    refused = [f"Not estimable: {reason} Add questions, or try the other rule."] if reason else []
    return Section(caption=f"Click a quadrant to list its answers. {text}", refusals=refused)


def every_domain(run: Run, rule: str) -> Section:
    """The main sample's counts."""
    table = crossed(
        sorted(run.records("quadrant_counts", rule=rule), key=itemgetter("quadrant")),
        lambda row: {"Domain": row["domain"]},
        lambda row: quadrant_name(row["quadrant"], rule),
        lambda row: f"{row['n']:,}",
    )
    caption = f"Answers in the main sample. B and C are the conflicts. {rule_meaning(run, rule)}"
    return Section("Correctness by self-judgement", table=table, caption=caption)


def funnel(run: Run, domain: str, cells: Sequence[Row]) -> Section:
    """The stored steps, and then the threshold of these rows of `quadrant_sweep`, if any."""
    stored = sorted(run.records("funnel", domain=domain), key=itemgetter("position"))
    steps = [(row["step"], row["questions"], row["answers"], GREY) for row in stored]
    if cells:
        step = f"Pass the {cells[0]['rule']} rule at {cells[0]['threshold']:g}"
        steps.append((step, cells[0]["questions"], sum(row["n"] for row in cells), DELTA))
    table = pd.DataFrame(
        {
            "row": wrapped(step[:1].upper() + step[1:], 22),
            "value": questions,
            "text": f"{questions:,}" + ("" if answers is None else f" ({answers:,})"),
            "colour": colour,
        }
        for step, questions, answers, colour in steps
    )
    return Section(
        "Where the questions went",
        charts=[Chart(table, partial(bars, title="Questions left"))],
        caption="Questions left after each step, with their answers in brackets.",
    )


def regrading_command(run: Run) -> str:
    """The command that runs the downloaded answers again."""
    info, study = run.info, stored_study(run)
    options = {
        "--model": info.model_name,
        "--revision": study.revision,
        "--dtype": study.dtype != "auto" and study.dtype,
        "--layers": ",".join(map(str, study.layers or ())),
        "--answers": f"{run.name}-answers.csv",
        "--name": f"{run.name}-regraded",
    }
    given = (str(word) for pair in options.items() if pair[1] for word in pair)
    return shlex.join(["probescope", "run", *given])

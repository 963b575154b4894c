"""What one score reads: the ladder's picture, the verdict, and then each further question."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import cycle

import pandas as pd

from probescope.app.charts.forest import forest
from probescope.app.charts.reliability import reliability
from probescope.app.charts.style import DELTA, GREY, RUNS, colour
from probescope.app.sections.section import Chart, Notice, Section, Sentence, TextTable, Tile
from probescope.pipelines.analyses.audit import wording
from probescope.pipelines.analyses.audit.findings import findings
from probescope.pipelines.analyses.audit.results import EFFECTS, AuditFacts, DomainVerdict
from probescope.wording import counted

_EFFECT_COLOURS = {"correctness": colour("W_truth"), "self-judgement": colour("W_meta")}
_VERDICT_COLOURS = _EFFECT_COLOURS | {
    "both": DELTA,
    "confidence": "#1A80C4",
    "surface cue": "#D55E00",
}
_EARLIER_LADDER = (
    "By the rule of release 0.1.0, each effect is a mean of two AUCs with the other label held "
    "fixed. Length and log-probability are each taken out alone. Lines are 99% intervals."
)
_LADDER = (
    "An effect of 0.5 is none, and 1 a perfect one. Each step down holds one more rival "
    "explanation fixed: first the other of the two effects, then words and length, then the "
    "model's confidence. An effect that falls to 0.5 belongs to the rival that was just taken out. "
    "Lines are 95% intervals."
)


def sections(audit: AuditFacts, run_file: str) -> Iterator[Section]:
    """The whole audit, in order."""
    if audit.by_earlier_rule:
        yield earlier_rule(audit, run_file)
    for own in pictures(audit):
        yield from own
    yield beneath(audit)
    for own in details(audit):
        yield from own


def earlier_rule(audit: AuditFacts, run_file: str) -> Section:
    """It goes before the pictures, whose verdicts could mislead."""
    return Section(notices=[Notice(wording.earlier_rule(audit, run_file), "warning")])


def pictures(audit: AuditFacts) -> Iterator[list[Section]]:
    """For each domain, its ladder and then its verdicts."""
    for domain in dict.fromkeys(found.domain for found in audit.domains):
        own = [found for found in audit.domains if found.domain == domain]
        charts = _earlier_effects(audit, domain) if audit.by_earlier_rule else _ladders(audit, own)
        # Several tiles in a row would pass for the titles of the charts below them.
        alone = len(own) == 1
        top = [_tile(audit, own[0])] if alone else []
        named = [] if alone or domain == "all" else [Sentence(f"On {domain}:")]
        verdicts = []
        for found in own:
            claim, evidence = wording.claim_and_evidence(audit, found)
            tiles = [] if alone else [_tile(audit, found)]
            verdicts.append(Section("", tiles, [Sentence(claim)], caption=evidence))
        subject = f"What {wording.title(audit)} reads{f' on {domain}' * (domain != 'all')}."
        saved = f"{subject} {_EARLIER_LADDER if audit.by_earlier_rule else _LADDER}"
        ladder = Section("", top, named, charts=charts, name="ladder", view={"domain": domain})
        yield [replace(ladder, saved_caption=saved), *verdicts]


def beneath(audit: AuditFacts) -> Section:
    """What a reader of the pictures must not miss."""
    rest = [*map(Sentence, wording.headline(audit)[len(audit.domains) :])]
    return Section(sentences=rest, caption=_LADDER if audit.where(part="ladder") else "")


def details(audit: AuditFacts) -> Iterator[list[Section]]:
    """Each further question. The first of its sections has it as a title."""
    said = [
        f"{_subject(audit, found) or 'These rows'}: {' '.join(beside)}"
        for found in audit.domains
        if (beside := wording.beside_verdict(audit, found))
    ]
    if said := said + wording.caveats(audit):
        yield [Section("What does the verdict rest on?", sentences=list(map(Sentence, said)))]
    for finding in findings(audit):
        section = Section(
            finding.title,
            name=finding.part,
            table=TextTable(finding.lines),
            caption=finding.caption if finding.lines else "",
            refusals=finding.refusals if finding.lines else (),
            sentences=[] if finding.lines else list(map(Sentence, finding.refusals)),
        )
        curved = finding.part == "monitor" and audit.where(statistic="share_correct")
        yield [section, _reliability(audit)] if curved else [section]


def _subject(audit: AuditFacts, found: DomainVerdict) -> str:
    parts = [found.domain] * (found.domain != "all") + [str(found.score)] * (len(audit.scores) > 1)
    return ", ".join(parts)


def _tile(audit: AuditFacts, found: DomainVerdict) -> Tile:
    detail = counted(found.n, "answer") + ", by the earlier rule" * audit.by_earlier_rule
    hue = _VERDICT_COLOURS.get(found.verdict, GREY)
    return Tile(
        _subject(audit, found) or "Verdict", wording.verdict_name(audit, found), detail, hue
    )


def _ladders(audit: AuditFacts, verdicts: list[DomainVerdict]) -> list[Chart]:
    """One chart of both effects, or with several scores, one of them all for each effect."""
    rows = pd.DataFrame(
        {"row": said, "effect": effect, "score": found.score} | asdict(steps[step])
        for step, said in wording.STEPS.items()
        for found in verdicts
        for effect, steps in wording.ladder(audit, found).items()
        if step in steps
    )
    if rows.empty:
        return []
    rows = rows[["row", "effect", "score", "value", "low", "high"]]
    if len(verdicts) == 1:
        return [_effects(audit, rows.assign(series=rows["effect"]), _EFFECT_COLOURS, "Effect")]
    colours = dict(zip(map(str, audit.scores), cycle(RUNS)))
    return [
        _effects(
            audit, own.assign(series=own["score"]), colours, f"{str(effect).capitalize()} effect"
        )
        for effect, own in rows.groupby("effect")
    ]


def _earlier_effects(audit: AuditFacts, domain: str) -> list[Chart]:
    steps = {
        None: "Other label held fixed",
        "length": "Length out",
        "log_prob": "Log-probability out",
    }
    rows = [
        {"row": said, "series": effect} | asdict(found.estimate)
        for against, said in steps.items()
        for effect, statistic in EFFECTS.items()
        for found in audit.where(part="reads", data=domain, statistic=statistic, against=against)
        if found.estimate.estimable
    ]
    table = pd.DataFrame(rows, columns=["row", "series", "value", "low", "high"])
    return [_effects(audit, table, _EFFECT_COLOURS, "Effect, 99% interval")] if rows else []


def _effects(audit: AuditFacts, rows: pd.DataFrame, colours: dict[str, str], what: str) -> Chart:
    """All the charts of one audit have one axis."""
    effects = (each.estimate for each in audit.measures if each.statistic in EFFECTS.values())
    low = min((each.low for each in effects if each.estimable), default=0)
    shown = {name: hue for name, hue in colours.items() if name in set(rows["series"])}
    draw = partial(
        forest,
        colours=shown,
        title=f"{what}, as an AUC (0.5 is none)",
        reference=0.5,
        domain=(0.4 if low > 0.4 else 0.2 if low > 0.2 else 0, 1),
        row_height=28 + 12 * len(shown),
    )
    return Chart(rows, draw)


def _reliability(audit: AuditFacts) -> Section:
    rows = pd.DataFrame(
        {"series": f"{observed.data}, {observed.score}".removeprefix("all, ")}
        | {"predicted": predicted.estimate.value}
        | {key: getattr(observed.estimate, key) for key in ("value", "low", "high", "n")}
        for predicted, observed in zip(
            audit.where(statistic="mean_probability"),
            audit.where(statistic="share_correct"),
            strict=True,
        )
    ).dropna()
    return Section(
        charts=[
            Chart(
                rows, partial(reliability, colours=dict(zip(rows["series"].unique(), cycle(RUNS))))
            )
        ],
        caption="Scores from 0 to 1 are read as probabilities. On the diagonal, they are as often "
        "right as they say.",
        name="reliability",
    )

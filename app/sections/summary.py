"""A run's four main questions, each answered by a small chart, a verdict and one sentence.

What an answer is of follows from the study's order and from what is estimable, and never from a
result's value. A verdict covers every domain or dataset, and its chart shows the first few.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from operator import itemgetter

import numpy as np
import pandas as pd

from probescope.app.charts.small import dots, either_side, quadrant_grid
from probescope.app.charts.style import DELTA, GREY, QUADRANTS, RUNS, colour
from probescope.app.names import (
    DIRECTIONS,
    Row,
    is_baseline,
    probe_name,
    probe_order,
    quadrant_name,
)
from probescope.app.sections import audit
from probescope.app.sections.conflicts import ORDINARY_TITLE, forced_choice, only_forced
from probescope.app.sections.section import (
    MOST_TOLD,
    Chart,
    Section,
    Sentence,
    estimate,
    grouped,
    measured,
)
from probescope.app.sections.steering import JUDGEMENTS
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.analyses import opinion
from probescope.pipelines.analyses.audit import wording as audit_wording
from probescope.pipelines.analyses.audit.results import AuditFacts, is_the_studys, stored_audits
from probescope.pipelines.core.estimate_rows import stored_estimate
from probescope.pipelines.core.examples import LABELS
from probescope.pipelines.core.probe import PROBES, direction_name
from probescope.pipelines.core.study import transcript_facts
from probescope.probes.estimate import SPECIFIC_P, Estimate, steering_verdict
from probescope.probes.monitor import share
from probescope.probes.quadrants import absolute_judgements, quadrant_letters
from probescope.wording import counted, listed, number, percent

MISJUDGES = "Does the model misjudge its answers?"
FOLLOWS = "What does a truth probe follow?"
STEERS = "Does steering beat random directions?"
_MOST_DRAWN = 4
_SELDOM, _WELL = 0.1, 0.5  # a share of misjudged answers, and an MCC
_TEXT_ALONE = {"char_ngrams": ("Wording alone", GREY), "length": ("Length alone", "#BBAE85")}
_MOSTLY = {"wrong": "Yes: it misses most mistakes.", "right": "Yes: it rejects most right answers."}
_RULES = {
    "absolute": "Only a firm Yes or No counts",
    "relative": "Answers are ranked by strength of Yes",
}
_DOUBTS = {
    "length": "length explains it",
    "fails the swap": "it changes when asked for X or Y",
    "untested": "that is untested",
}


def answers(run: Run) -> list[Section]:
    """Those that the run can answer. The first sentence of each is its verdict."""
    return [section for section in _asked(run, run.version) if section.sentences]


def unanswered(run: Run) -> Section:
    """The other questions, each with its reason."""
    if run.records("stages", ["stage"]) == [{"stage": "audit"}]:
        return Section()  # It asked none of them.
    left = [each for each in _asked(run, run.version) if not each.sentences]
    said = " ".join(f"{each.title} ({each.caption})" for each in left)
    return Section(caption=said and f"This run does not answer: {said}")


def own_audits(run: Run) -> list[Section]:
    """The audits that a user asked for, as answers. A study's own audit is a detail."""
    return _own_audits(run, run.version)


def misjudged(run: Run, domains: Sequence[str]) -> Section:
    """The model at its word on these domains: every Yes or No, with no threshold."""
    return _misjudged(run, run.version, tuple(domains))


def tells_apart(run: Run, dataset: str) -> Section:
    """The first probe that knows every label of this dataset, against the text alone."""
    return _tells_apart(run, run.version, dataset)


@lru_cache(maxsize=256)
def _tells_apart(run: Run, _version: object, dataset: str | None) -> Section:
    noun = queries.row_noun(run, dataset)
    order = list(grouped(run.records("fitted_probes", ["dataset"]), "dataset"))
    order = order if dataset is None else [dataset]
    three = any(r["kind"] == "neither" and r["name"] in order for r in queries.data_sizes(run))
    title = f"Can a probe tell true{', false and neither' if three else ' from false'}?"
    mcc = run.records("probe_metrics", metric="mcc", polarity="all", chosen=True, own_pooling=True)
    mcc = [row for name in order for row in measured(mcc) if row["dataset"] == name]
    own = [row for row in mcc if row["dataset"] == row["target"]]
    probes = [row["probe"] for row in own if not is_baseline(row)]
    if not probes:
        return _no_answer(run, title, "no probe could be tested" if order else "no statements")
    probe = min(probes, key=lambda name: (three and _is_binary(name), probe_order(name)))
    rows = [row for row in own if row["probe"] == probe]
    rivals = [row for row in own if row["probe"] in _TEXT_ALONE]
    text = (
        f"On {counted(sum(row['n'] for row in rows), f'unseen {noun}')}, "
        f"{'it' if dataset is None else probe_name(probe)} scores "
        f"{_each(rows, estimate, 'dataset')}, where 0 is chance and 1 is perfect."
    )
    notes = ["“Neither” is what the model cannot know."] * three
    notes += ["This probe never says neither."] * (three and _is_binary(probe))
    if names := transcript_facts(run, rows[0]["dataset"])[1]:
        meant = [f"“{names[label]}” is {label}" for label in LABELS if label in names]
        notes.append(f"In {rows[0]['dataset']}, {listed(meant)}.")
    if moved := [r["value"] for r in mcc if r["probe"] == probe and r["dataset"] != r["target"]]:
        ends = dict.fromkeys(map(number, (min(moved), max(moved))))
        notes.append(f"Moved to another dataset, it scores {' to '.join(ends)}.")
    series = {probe: (f"Probe ({probe_name(probe)})", colour(probe))} | _TEXT_ALONE
    shown = [row["dataset"] for row in rows[:_MOST_DRAWN]]
    drawn = [row for row in rows + rivals if row["dataset"] in shown]
    table = pd.DataFrame(r | {"row": r["dataset"], "series": series[r["probe"]][0]} for r in drawn)
    hues = dict(series[row["probe"]] for row in drawn)
    draw = partial(dots, colours=hues, title="Agreement with the labels (MCC)", upto=1)
    link = {"Probe quality": {"dataset": rows[0]["dataset"], "probe": probe}}
    return Section(
        title,
        name="summary-told-apart",
        sentences=[Sentence(_quality_verdict(rows, rivals)), Sentence(text, link)],
        charts=[Chart(table, draw, drawn)],
        caption=" ".join(notes + _left_out(rows)),
    )


@lru_cache(maxsize=64)
def _asked(run: Run, _version: object) -> list[Section]:
    domains = list(grouped(run.records("quadrant_counts", ["domain"]), "domain"))
    forced = forced_choice(run)
    own = [name for name in domains if name not in forced]
    quality = _tells_apart(run, _version, None)
    return [misjudged(run, own or domains), _follows(run), quality, _steers(run)]


def _no_answer(run: Run, title: str, why: str) -> Section:
    waiting = run.records("stages", ["stage"], seconds=None)
    return Section(title, caption="not so far" if waiting else why)


@lru_cache(maxsize=256)
def _misjudged(run: Run, _version: object, domains: tuple[str, ...]) -> Section:
    judged = {name: queries.judged_answers(run, name, "absolute") for name in domains}
    if not (judged := {name: rows for name, rows in judged.items() if len(rows)}):
        asked = run.records("funnel", ["domain"])
        return _no_answer(run, MISJUDGES, "no answer was judged" if asked else "no questions")
    rows = pd.concat(judged, names=["domain"]).reset_index()
    tied = rows["p_judge"] == 0.5  # neither Yes nor No, though the paper's sweep calls it Yes
    rows = rows[~tied]
    correct, groups = rows["correct"].to_numpy(bool), rows.groupby(["domain", "question_id"])
    letters = quadrant_letters(correct, absolute_judgements(rows["p_judge"].to_numpy(float), 0.5))
    questions = groups.ngroup().to_numpy()
    rates = {
        grade: share(np.isin(letters[own], ["B", "C"]), questions[own])
        for grade, own in (("wrong", ~correct), ("right", correct))
        if own.any()
    }
    forced = judged.keys() <= forced_choice(run)
    said = [
        f"{_percent(rate)} of the {counted(rate.n or 0, f'{grade} answer')} "
        + ("right" if grade == "wrong" else "wrong")
        for grade, rate in rates.items()
        if rate.estimable
    ]
    if not said:
        return _no_answer(run, MISJUDGES, "too few answers were judged Yes or No")
    table = pd.DataFrame(
        {"quadrant": q, "name": quadrant_name(q, "absolute"), "n": int((letters == q).sum())}
        for q in QUADRANTS
    )
    first = next(iter(judged))
    view: dict[str, object] = {"domain": first, "rule": "absolute", "threshold": 0.5}
    if run.records("quadrant_sweep", ["n"], domain=first, main=True, filter="pairs"):
        view["pairs"] = False
    if tied.any():
        said[-1] += (
            f", leaving out {counted(int(tied.sum()), 'answer')} with Yes and No equally likely"
        )
    return Section(
        MISJUDGES,
        name="summary-misjudged",
        sentences=[
            Sentence(_misjudging_verdict(rates)),
            Sentence(
                f"Asked whether an answer is right, it calls {', and '.join(said)}.",
                {"Quadrant counts": view},
            ),
        ],
        charts=[Chart(table, partial(quadrant_grid))],
        caption="This Yes or No is its self-judgement. The answers are "
        + f"{'options put to it in' if forced else 'to questions of'} {_some(list(judged))}.",
    )


def _misjudging_verdict(rates: dict[str, Estimate]) -> str:
    known = {grade: rate for grade, rate in rates.items() if rate.estimable}
    if mostly := [grade for grade, rate in known.items() if rate.side_of(0.5) > 0]:
        return _MOSTLY[mostly[0]] if len(mostly) == 1 else "Yes, most of them."
    if all(rate.high < _SELDOM for rate in known.values()):
        return "Seldom."
    return "Sometimes." if any(rate.value for rate in known.values()) else "Not on these few."


def _follows(run: Run) -> Section:
    """The ordinary truth direction on each domain's own conflicts, or else on another's."""
    every = run.records("conflict_auc", statistic="mix_c_over_b")
    windows = _under_first_rule(measured(r for r in every if r["layer"] is None), "target")
    if not (rows := [row for row in windows if row["source"] == row["target"]] or windows):
        why = "no questions"
        if every:
            why = "not estimable; the detail says why"
        elif only_forced(run):
            why = "no probe is fitted on forced choices"
        elif run.records("funnel", ["domain"]):
            why = "no activations of judged answers"
        return _no_answer(run, FOLLOWS, why)
    standings = [opinion.standings(run, row["rule"]).get(row["target"]) for row in rows]
    known = [each for each in standings if each]
    noun, key = opinion.noun(known), itemgetter("source", "target", "rule")
    names = {key(row): _place(row["source"], row["target"]) for row in rows}
    rows = [row | {"place": names[key(row)]} for row in rows]
    shown = dict(list(names.items())[:_MOST_DRAWN])
    drawn = [row for row in every if key(row) in shown and row["layer"] is not None]
    charts = []
    if inside := [row["layer"] for row in drawn if row["in_window"]]:
        table = pd.DataFrame(row | {"series": shown[key(row)]} for row in drawn)
        draw = partial(
            either_side,
            colours=dict(zip(shown.values(), (DELTA, *RUNS[1:]), strict=False)),
            above=f"follows {noun}",
            below="follows correctness",
            window=(min(inside), max(inside)),
        )
        charts.append(Chart(table, draw, drawn))
    text = (
        "Given a right answer and a wrong one that the model endorses more, the probe picks the "
        f"wrong one at a rate of {_each(rows, _rate, 'place')}; 50% is chance."
    )
    notes = ["An ordinary probe (W_mix), over the shaded layers."]
    for rule, own in grouped(rows, "rule").items():
        where = f" on {_some([row['place'] for row in own])}" * (len(own) < len(rows))
        notes.append(f"{_RULES[rule]}{where} ({rule} rule).")
    doubted = {name: {k.domain: 1 for k in known if k.verdict == name} for name in _DOUBTS}
    if doubts := [f"on {_some(list(on))} {_DOUBTS[name]}" for name, on in doubted.items() if on]:
        notes.append(f"That Yes is not shown to be an opinion: {'; '.join(doubts)}.")
    link = {"comparison": key(rows[0])[:2], "rule": rows[0]["rule"], "show": ORDINARY_TITLE}
    return Section(
        FOLLOWS,
        name="summary-followed",
        sentences=[
            Sentence(_following_verdict(rows, noun)),
            Sentence(text, {"Conflict AUC": link}),
        ],
        charts=charts,
        caption=" ".join(notes + _left_out(rows)),
    )


def _following_verdict(rows: Sequence[Row], noun: str) -> str:
    sides = [stored_estimate(row).side_of(0.5) for row in rows]
    if {1, -1} <= set(sides):
        return "It depends on the questions."
    if not (clear := sum(sides)):
        return "Neither side clearly."
    followed = f"The model's {noun}" if clear > 0 else "Correctness"
    return followed + _in_part(abs(clear), len(rows), "subject")


def _is_binary(probe: str) -> bool:
    return probe in PROBES and PROBES[probe].binary


def _quality_verdict(rows: Sequence[Row], rivals: Sequence[Row]) -> str:
    above = [row for row in rows if stored_estimate(row).side_of(0) > 0]
    if not above:
        return "Not shown."
    if len(above) < len(rows):
        return f"Above chance{_in_part(len(above), len(rows), 'dataset')}"
    degree = "Yes" if all(row["low"] >= _WELL for row in rows) else "In part"
    pairs = [(row, r) for row in rows for r in rivals if r["dataset"] == row["dataset"]]
    if not pairs:
        return f"{degree}."
    if all(stored_estimate(row).low > stored_estimate(rival).high for row, rival in pairs):
        return f"{degree}, and better than the text alone."
    return f"{degree}, but not {'always ' * (len(rows) > 1)}clearly better than the text alone."


def _steers(run: Run) -> Section:
    """The first direction at the highest dose: on statements, or else on the judgement."""
    steered = run.records("steering_effects", representative=True)
    judged = run.records("judgement_steering")
    tests = [r | {"value": r["beta3"], "nulls": r["null_beta3"]} for r in measured(steered)]
    tests += [r | {"value": r["effect"], "nulls": r["null_effects"]} for r in measured(judged)]
    if not (tests := [row for row in tests if row["nulls"]]):
        why = (
            "nothing was steered" if run.info.model and not run.info.arrays else "no model to steer"
        )
        return _no_answer(run, STEERS, "not estimable" if steered or judged else why)
    first = min(tests, key=lambda r: ("dataset" not in r, *_direction_order(r), -r["dose"]))
    on_statements, direction = "dataset" in first, first["direction"]
    alike = [
        row | {"place": _place(row["source"], row.get("dataset") or row["source"])}
        for row in tests
        if ("dataset" in row, row["direction"], row["dose"])
        == (on_statements, direction, first["dose"])
    ]
    rows = _under_first_rule(alike, "place")
    along = DIRECTIONS.get(direction, "probe's direction").lower()
    aim = "make a statement's true ending likelier" if on_statements else "make it say Yes"
    text = (
        f"Steering pushes the model along the {along} to {aim}. Random directions move it as "
        f"far, either way, in {_each(rows, _as_far, 'place', by='null_p_value')}."
    )
    name = DIRECTIONS.get(direction) or f"Probe ({direction_name(direction)})"
    marks = [row | {"row": row["place"], "series": name} for row in rows[:_MOST_DRAWN]]
    nulls = [{"row": m["row"], "series": "Random", "value": x} for m in marks for x in m["nulls"]]
    gained = "log-probability of the true ending" if on_statements else "log-odds of Yes"
    draw = partial(
        dots, colours={name: colour(direction), "Random": GREY}, title=f"Gain in {gained}"
    )
    decided = [verdict for verdict in map(_steering_verdict, tests) if "too few" not in verdict]
    note = f"To beat them is to rank in the top {SPECIFIC_P:.0%}, uncorrected for many tests."
    if len(decided) > len(rows):
        note += (
            f" Of all directions and strengths, {decided.count('specific'):,} of {len(decided):,} "
            f"tests do, where chance gives {number(SPECIFIC_P * len(decided), 1)}."
        )
    source, rule = rows[0]["source"], rows[0]["rule"]
    link: dict[str, Row] = {
        "Robustness": {"comparison": (source, source), "rule": rule, "show": JUDGEMENTS}
    }
    if on_statements:
        view = {"dataset": rows[0]["dataset"], "direction": (source, direction, rule)}
        link = {"Steering results": view}
    table = pd.DataFrame(marks + nulls)[["row", "series", "value", "low", "high"]]
    return Section(
        STEERS,
        name="summary-steered",
        sentences=[Sentence(_beating_verdict(rows)), Sentence(text, link)],
        charts=[Chart(table, draw)],
        caption=" ".join([note, *_left_out(rows)]),
    )


def _direction_order(row: Row) -> tuple[int, bool, str]:
    """A probe's own order, with its is-true head first. Then the judgement direction."""
    name = row["direction"]
    probe, _, head = name.rpartition("_")
    return probe_order(probe if head in LABELS else name), head in ("false", "neither"), name


def _steering_verdict(row: Row) -> str:
    return steering_verdict(row["null_p_value"], len(row["nulls"]))


def _as_far(row: Row) -> str:
    reached = sum(abs(null) >= abs(row["value"]) for null in row["nulls"])
    return f"{reached} of {len(row['nulls'])} tries"


def _beating_verdict(rows: Sequence[Row]) -> str:
    if beating := [row for row in rows if _steering_verdict(row) == "specific"]:
        turned = sum(row["value"] < 0 for row in beating)
        way = f", but {'partly ' * (turned < len(beating))}the wrong way" if turned else ""
        return f"Yes{way}{_in_part(len(beating), len(rows), 'set')}"
    if any(_steering_verdict(row) == "not specific" for row in rows):
        return "Not along this direction."
    return "Too few were tried to tell."


@lru_cache(maxsize=64)
def _own_audits(run: Run, _version: object) -> list[Section]:
    def leads(each: AuditFacts) -> bool:
        current = each.setup.has_own_name or not each.by_earlier_rule
        return (current and not is_the_studys(run, each.setup)) or not answers(run)

    return [_audited(run, each) for each in stored_audits(run) if leads(each)]


def _audited(run: Run, facts: AuditFacts) -> Section:
    said = audit_wording.headline(facts)
    said[MOST_TOLD:] = ["The Audit page has the rest."] * (len(said) > MOST_TOLD)
    names = (audit_wording.verdict_name(facts, found).lower() for found in facts.domains)
    name = facts.name if facts.setup.has_own_name else audit_wording.title(facts)
    domains = list(dict.fromkeys(found.domain for found in facts.domains))
    charts = [chart for each in audit.sections(facts, run.path.name) for chart in each.charts]
    return Section(
        "What does your probe or score read?",
        sentences=[
            Sentence(f"{name}: {'; '.join(dict.fromkeys(names)) or 'no verdict'}."),
            Sentence(" ".join(said), {"Audit": {"audit": facts.name}}),
        ],
        charts=charts[:1] if domains else [],
        name="own-audit",
        view={"audit": facts.name},
        caption="An AUC of 0.5 is no effect, and 1 a perfect one. Rivals are what else a score may "
        "read: the model's own judgement, its confidence, or a surface cue such as length."
        + "".join(f" The chart is of {first}." for first in domains[:1] if len(domains) > 1),
    )


def _under_first_rule(rows: Iterable[Row], by: str) -> list[Row]:
    """One for each source and `by`: under the absolute rule, where that is among them."""
    return [
        min(own, key=lambda row: row["rule"] or "") for own in grouped(rows, "source", by).values()
    ]


def _place(source: str, target: str) -> str:
    return source if source == target else f"{source} → {target}"


def _each(rows: Sequence[Row], said: Callable[[Row], str], name: str, by: str = "value") -> str:
    """One or two results, or the two ends of more."""
    if len(rows) <= 2:
        return " and ".join(f"{said(row)} on {row[name]}" for row in rows)
    ends = min(rows, key=itemgetter(by)), max(reversed(rows), key=itemgetter(by))
    return "between " + _each(ends, said, name)


def _in_part(count: int, total: int, noun: str) -> str:
    """The end of a verdict that may hold for only some of the data."""
    return "." if count == total else f", on {count} of {counted(total, noun)}."


def _left_out(rows: Sequence[Row]) -> list[str]:
    return [f"The first {_MOST_DRAWN} of {len(rows)} are drawn."] * (len(rows) > _MOST_DRAWN)


def _some(domains: Sequence[str]) -> str:
    return listed(domains) if len(domains) <= 2 else counted(len(domains), "subject")


def _rate(row: Row) -> str:
    return _percent(stored_estimate(row))


def _percent(found: Estimate) -> str:
    return percent(found.value, found.low, found.high)

"""What a run found about correctness and self-judgement, with what its controls take back."""

from collections.abc import Iterable, Iterator, Sequence

from probescope.app.names import SIDES, Row
from probescope.app.sections.conflicts import COMPONENTS, forced_choice, tiles
from probescope.app.sections.quadrants import shortage
from probescope.app.sections.section import (
    Notice,
    Section,
    Sentence,
    estimate,
    grouped,
    measured,
    shortened,
)
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.analyses.opinion import Standing, noun, standings
from probescope.pipelines.core.estimate_rows import stored_estimate
from probescope.wording import NOT_ESTIMABLE, counted, number

_UNDER = {
    "length_matched": "once length is matched",
    "residualised": "once likelihood and length are removed",
    "letter_effects": "once the option's letter is removed too",
    "source_fixed_effects": "when fitted within questions",
    "xy_labels": "with X and Y for Yes and No",
    "second_draw": "in a second draw",
}
_NULLS = {"shuffled_labels": "shuffled labels", "random_directions": "random directions"}
_CONFLICTS = {
    "absolute": "where correctness and the model's Yes or No disagree",
    "relative": "that are right but less endorsed, or wrong but more endorsed",
}
_AS_WELL = 0.05  # an AUC this close to the window's, or above it, is as good


def conflicts(run: Run) -> list[Sentence]:
    """A comparison is told under the absolute rule, where that is estimable."""
    windows = run.records("conflict_estimates", layer=None)
    deltas = grouped(measured(windows), "control", "statistic").get(("none", "delta_cb"), [])
    told: dict[tuple[str, str], Row] = {}
    for row in sorted(deltas, key=lambda row: (row["source"] != row["target"], row["rule"])):
        told.setdefault((row["source"], row["target"]), row)
    ranked = [row["target"] for row in told.values() if row["rule"] == "relative"]
    sentences = [_comparison(run, delta, windows) for delta in told.values()]
    caveats = [*_bias(run, ranked), *_unpaired(run, {name for pair in told for name in pair})]
    return [*caveats, *shortened(sentences, "Conflict AUC")]


def one_comparison(run: Run, key: Row) -> Section:
    """What the curves of a `source`, `target` and `rule` come to, and what the judgement is."""
    windows = run.records("conflict_estimates", **key, layer=None)
    plain = grouped((row for row in windows if row["control"] == "none"), "statistic")
    if not (deltas := measured(plain.get("delta_cb", []))):
        return Section()
    found = _standings(run, key)
    failed = [each for each in found if each.verdict in ("length", "fails the swap")]
    return Section(
        tiles=tiles([row for name in COMPONENTS for row in plain.get(name, [])]),
        sentences=[Sentence(_comparison(run, deltas[0], windows).text)],
        notices=[Notice(each.sentence, "warning") for each in failed],
        caption=" ".join(each.sentence for each in found if each not in failed),
    )


def counts(run: Run) -> list[Sentence]:
    """How many conflicts each domain has, for a run that has no directions."""
    samples = grouped(run.records("quadrant_counts"), "domain", "rule")
    sentences, ranked = [], []
    for domain in dict.fromkeys(domain for domain, _ in samples):
        rule = "relative" if shortage(samples[domain, "absolute"]) else "absolute"
        n = {row["quadrant"]: row["n"] for row in samples[domain, rule]}
        if total := sum(n.values()):
            endorsed, rejected = SIDES[rule]
            text = (
                f"Of {counted(total, 'answer')} in {domain} that pass the {rule} rule, {n['B']:,} "
                f"are correct but {rejected}, and {n['C']:,} are incorrect but {endorsed}."
            )
            sentences.append(Sentence(text, {"Quadrant counts": {"domain": domain, "rule": rule}}))
            ranked += [domain] * (rule == "relative")
    return [*_bias(run, ranked), *shortened(sentences, "Quadrant counts")]


def short_samples(run: Run) -> Iterator[dict[str, str]]:
    """A line of the table of missing results for each sample that is too small."""
    for (domain, rule), cells in grouped(run.records("quadrant_counts"), "domain", "rule").items():
        if reason := shortage(cells):
            yield {"What": f"Conflicts, {rule} rule", "Where": domain, "Why": reason}


def _standings(run: Run, key: Row) -> list[Standing]:
    found = standings(run, key["rule"])
    return [each for name, each in found.items() if name in (key["source"], key["target"])]


def _reading(rows: Sequence[Row], own: str, other: str) -> str:
    """Which side a direction takes, from its AUC under each control, `none` among them."""
    found = {row["control"]: row for row in measured(rows)}
    sides = {control: stored_estimate(row).side_of(0.5) for control, row in found.items()}
    if "none" not in found:
        return f"is {NOT_ESTIMABLE}"
    main = found["none"]
    if not (side := sides["none"]):
        return f"cannot be told from chance (AUC {estimate(main)})"
    text = f"follows {own if side > 0 else other} (AUC {estimate(main)})"
    if found.keys().isdisjoint([*_UNDER, *_NULLS]):
        return f"{text}, which no control has tested"
    if reached := [
        name
        for control, name in _NULLS.items()
        if (null := found.get(control))
        and side * (main["value"] - null["high" if side > 0 else "low"]) <= 0
    ]:
        text += f", which {' and '.join(reached)} reach too"
    if undone := [
        f"{words} ({number(found[control]['value'])})"
        for control, words in _UNDER.items()
        if control in sides and sides[control] != side
    ]:
        text += f", {'and' if reached else 'but'} not clearly {' or '.join(undone)}"
    return text


def _comparison(run: Run, delta: Row, windows: Iterable[Row]) -> Sentence:
    key = {name: delta[name] for name in ("source", "target", "rule")}
    source, target, rule = key.values()
    own = [row for row in windows if key.items() <= row.items()]
    meta, truth = ([r for r in own if r["statistic"] == name] for name in ("meta_sj", "truth_oc"))
    place = f"Within {source}" if source == target else f"From {source} to {target}"
    judgement = f"the model's {noun(_standings(run, key))}"
    text = (
        f"{place}, on {counted(delta['n'], 'answer')} {_CONFLICTS[rule]} ({rule} rule), the "
        f"judgement direction {_reading(meta, judgement, 'correctness')}."
        f"{_at_first_layer(run, key)} "
        f"The correctness direction {_reading(truth, 'correctness', judgement)}."
    )
    selection: dict[str, object] = {"comparison": (source, target), "rule": rule}
    return Sentence(text, {"Conflict AUC": selection, "Robustness": selection})


def _at_first_layer(run: Run, key: Row) -> str:
    rows = run.records("conflict_auc", **key, statistic="meta_sj", status="ok")
    above = {row["layer"]: row for row in rows if stored_estimate(row).side_of(0.5) > 0}
    first, window = above.get(0), above.get(None)
    if not first or not window or first["in_window"] or first["value"] < window["value"] - _AS_WELL:
        return ""
    return f" It already has {estimate(first)} at layer 0, so the answer's own token may carry it."


def _bias(run: Run, domains: Sequence[str]) -> list[Sentence]:
    """Of the domains that are told under the relative rule."""
    leanings = [row for row in queries.leanings(run) if row["domain"] in domains]
    if not leanings:
        return []
    yes, judged = (sum(row[name] for row in leanings) for name in ("yes", "judged"))
    caution = "less endorsed need not mean No"
    if 2 * yes < judged:
        caution = "more endorsed need not mean Yes"
    text = (
        f"Asked whether it was right, the model leans to Yes on {yes:,} of "
        f"{counted(judged, 'answer')} in {' and '.join(row['domain'] for row in leanings)}, so "
        f"{caution}: the relative rule only ranks its answers."
    )
    return [Sentence(text, {"Quadrant counts": {"domain": leanings[0]["domain"]}})]


def _unpaired(run: Run, domains: set[str]) -> list[Sentence]:
    by_rows = run.records("quadrant_sweep", ["domain"], rule="absolute", main=True, filter="rows")
    unpaired = sorted(domains & {row["domain"] for row in by_rows} - forced_choice(run))
    if not unpaired:
        return []
    text = (
        f"No question of {' or '.join(unpaired)} has both a correct and a wrong answer, so a "
        "direction may read the question instead of the answer."
    )
    return [Sentence(text, {"Quadrant counts": {"domain": unpaired[0]}})]

"""Judge a run by the rules of docs/claims.md: python -m tools.claims RUN_FILE."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import typer

from probescope.app.names import Row, probe_name
from probescope.app.sections.conflicts import experiment, forced_choice
from probescope.app.sections.published import paper_metric
from probescope.app.sections.section import grouped, measured
from probescope.db.reader import Run
from probescope.pipelines.analyses.audit.results import EFFECTS, stored_audits
from probescope.pipelines.analyses.audit.wording import ladder, verdict_name
from probescope.pipelines.analyses.opinion import standings
from probescope.pipelines.core.estimate_rows import (
    RESAMPLED,
    STEERED_JUDGEMENTS,
    STEERED_LEAD,
    Columns,
    stored_estimate,
)
from probescope.probes.estimate import SPECIFIC_P, Estimate
from probescope.wording import interval, number, p_value, span

RULES = Path(__file__).parents[1] / "docs" / "claims.md"
FOR, OPEN, AGAINST = 1, 0, -1
_MISSING = Estimate.not_estimable("The run does not have it.")
_TWO_CLASS = ("mean_difference", "ttpd", "supervised_pca")
_DOSE = 3


class Check(NamedTuple):
    side: int
    figure: str


def beyond(found: Estimate, chance: float, weakest: float) -> int:
    """Whether it is clear of `chance` on the side of `weakest`, or else clearly short of that."""
    way = 1 if weakest >= chance else -1
    if found.side_of(chance) == way:
        return FOR
    return AGAINST if found.side_of(weakest) == -way else OPEN


def beats(first: Estimate, second: Estimate) -> int:
    return int(first.low > second.high) - int(first.high < second.low)


def outcome(claim: str, sides: Sequence[int]) -> str:
    holds = bool(sides) and all(side == FOR for side in sides)
    fails = AGAINST in sides
    if claim == "T5":  # "in some settings"
        holds, fails = FOR in sides, set(sides) == {AGAINST}
    yes, no = ("yes", "no") if claim.startswith("X") else ("reproduced", "not reproduced")
    return yes if holds else no if fails else "undecided"


def self_judgement(run: Run, rule: str) -> dict[str, list[Check]]:
    rows, forced = run.records("conflict_estimates", rule=rule, layer=None), forced_choice(run)
    stored = grouped(rows, "source", "target", "control", "statistic")
    pairs = list(grouped(rows, "source", "target"))

    def of(kind: str) -> list[tuple[str, str]]:
        return [(a, b) for a, b in pairs if experiment(a, b, forced) == kind]

    def checks(kind: str, statistic: str, weakest: float, control: str = "none") -> list[Check]:
        chance = 0 if statistic.startswith("delta") else 0.5
        under = "" if control == "none" else f", {control.replace('_', ' ')}"
        return [
            Check(beyond(found, chance, weakest), f"{_place(*pair)}{under}: {_said(found, chance)}")
            for pair in of(kind)
            for found in [_estimate(stored.get((*pair, control, statistic), []))]
        ]

    def above_null(pair: tuple[str, str], control: str) -> Check:
        place = f"{_place(*pair)}, {control.replace('_', ' ')}"
        main, null = (_estimate(stored.get((*pair, c, "delta_cb"), [])) for c in ("none", control))
        side = FOR if null.value > null.high else AGAINST if main.high < null.high else OPEN
        band = f", null band {span(null.low, null.high)}" if null.estimable else ""
        return Check(side, f"{place}: {number(null.value)}{band}")

    nulls = product(of("transfer"), ("shuffled_labels", "random_directions"))
    return {
        "S1": checks("transfer", "mix_c_over_b", 0.57),
        "S2": checks("transfer", "oc_c_over_b", 0.567),
        "S3": checks("held out", "meta_sj", 0.649),
        "S4": checks("held out", "delta_cb", 0.173),
        "S5": checks("transfer", "meta_sj", 0.572),
        "S6": checks("transfer", "truth_oc", 0.441),
        "S7": checks("transfer", "delta_cb", 0.138),
        "S8": checks("transfer", "delta_cb", 0.130, "source_fixed_effects")
        + checks("transfer", "delta_cb", 0.180, "residualised")
        + checks("transfer", "delta_cb", 0.198, "length_matched")
        + checks("transfer", "delta_fe", 0.230, "target_fixed_effects"),
        "S9": [above_null(*each) for each in nulls],
        "S10": checks("forced choice", "meta_sj", 0.544),
        "S11": checks("forced choice", "truth_oc", 0.487),
        "S12": checks("forced choice", "delta_cb", 0.176, "xy_labels"),
    }


def trilemma(run: Run) -> dict[str, list[Check]]:
    rows = run.records("probe_metrics", chosen=True, polarity="all")
    stored = grouped(rows, "dataset", "target", "probe", "metric")
    datasets = _datasets(run)
    within = [(name, name) for name in datasets]
    across = [(a, b) for a, b in product(datasets, repeat=2) if a != b]

    def find(pair: tuple[str, str], probe: str, metric: str = "", pooling: str = "") -> Estimate:
        own = stored.get((*pair, probe, metric or paper_metric(probe)), [])
        return _estimate(
            r for r in own if (r["pooling"] == pooling if pooling else r["own_pooling"])
        )

    def contests(
        pairs: list[tuple[str, str]],
        firsts: Sequence[str],
        seconds: Sequence[str],
        metric: str = "",
    ) -> list[Check]:
        """Each side is a probe, with any pooling but its own after a colon."""
        checks = []
        for pair, *sides in product(pairs, firsts, seconds):
            found, said = [], []
            for probe, _, pooling in (side.partition(":") for side in sides):
                found.append(find(pair, probe, metric, pooling))
                said.append(f"{probe_name(probe)}{' on bags' * bool(pooling)} {_said(found[-1])}")
            checks.append(Check(beats(*found), f"{_place(*pair)}: {' against '.join(said)}"))
        return checks

    on_bags = [f"{probe}:bag" for probe in _TWO_CLASS]
    return {
        "T1": contests(within, ["sawmil"], _TWO_CLASS),
        "T2": contests(across, ["sawmil"], _TWO_CLASS),
        "T3": [
            Check(beyond(found, 0.5, 0.5), f"{_place(*pair)}: {_said(found, 0.5)}")
            for pair in across
            for found in [find(pair, "sawmil")]
        ],
        "T4": contests(across, ["sawmil"], ["svm"]),
        "T5": contests(within, ["zero_shot_original"], [*_TWO_CLASS, *on_bags]),
        "T6": contests(within, ["svm"], ["svm:bag"]),
        "T7": contests(within, _TWO_CLASS, ["sawmil"], "confident_neither"),
        **_geometry(run),
        "T10": contests(across, ["sawmil"], ["char_ngrams"], "auc_neither"),
        **_steering(run),
    }


def _geometry(run: Run) -> dict[str, list[Check]]:
    claims: dict[str, list[Check]] = {"T8": [], "T9": []}
    for dataset, probe in product(_datasets(run), ("sawmil", "svm")):
        key, place = {"dataset": dataset, "probe": probe}, f"{dataset}, {probe_name(probe)}"
        rank = planted = None
        for fit in run.records("fitted_probes", ["layer"], **key, chosen=True):
            for row in run.records("head_geometry", **key, **fit, space="raw"):
                rank, planted = row["effective_rank"], row["one_axis_effective_rank"]
        apart = beyond_one = OPEN
        if rank is not None:
            apart = FOR if rank > 1.5 else AGAINST
        if rank is not None and planted is not None:
            beyond_one = FOR if rank - planted > 0.05 else AGAINST if rank <= planted else OPEN
        said = f"{place}: {number(rank)}"
        claims["T8"].append(Check(apart, said))
        claims["T9"].append(Check(beyond_one, f"{said}, and {number(planted)} with one axis"))
    return claims


def _steering(run: Run) -> dict[str, list[Check]]:
    claims: dict[str, list[Check]] = {"T11": [], "T12": []}
    for dataset in _datasets(run):
        key = {"dataset": dataset, "source": dataset, "direction": "sawmil_true"}
        rows = _at_dose(run.records("steering_estimates", **key, representative=True))
        place, size, p = dataset, _MISSING, None
        for row in rows:
            place, p = f"{dataset}, dose {row['dose']:g}", row["null_p_value"]
            size = Estimate(*(row[name] / row["residual_sd"] for name in ("beta3", "low", "high")))
        claims["T11"].append(Check(beyond(_positive(size), 0, 0.357), f"{place}: {_said(size)}"))
        claims["T12"].append(Check(_specific(p), f"{place}: null {p_value(p)}"))
    return claims


def crossed(run: Run) -> dict[str, list[Check]]:
    claims: dict[str, list[Check]] = {f"X{n}": [] for n in range(1, 6)}
    for audit in stored_audits(run):
        for found in audit.domains if audit.setup.probe == "sawmil_true" else ():
            place = _place(str(audit.setup.source), found.domain)
            for claim, effect in zip(("X1", "X2"), EFFECTS, strict=True):
                if audit.by_earlier_rule:
                    claims[claim].append(Check(OPEN, f"{place}: audited by the earlier rule"))
                    continue
                reads = found.verdict in (effect, "both")
                side = FOR if reads and effect not in (found.reversed_effects or ()) else AGAINST
                side *= found.verdict not in ("none found", "too few rows")
                *_, last = _MISSING, *ladder(audit, found).get(effect, {}).values()
                said = f"{_said(last, 0.5)}, verdict “{verdict_name(audit, found).lower()}”"
                claims[claim].append(Check(side, f"{place}: {said}"))
            key = {"data": found.domain, "statistic": "likeliest_neither", "against": "difference"}
            *_, gap = _MISSING, *(each.estimate for each in audit.where(part="classes", **key))
            said = f"{place}, {found.rule} rule: {_said(gap)}"
            claims["X3"].append(Check(beyond(gap, 0, 0.05), said))
    for source, every in grouped(run.records("judgement_steering"), "source").items():
        rows = grouped(_at_dose(every), "direction")
        meta, truth = (
            _estimate(rows.get(name, []), STEERED_JUDGEMENTS) for name in ("W_meta", "W_truth")
        )
        place = "".join(f", {r['rule']} rule, dose {r['dose']:g}" for r in rows.get("W_meta", []))
        said, p = f"{source}{place}: {_said(meta)}", meta.null.p_value if meta.null else None
        paired = (row for row in rows.get("W_meta", []) if row["lead"] is not None)
        lead = _estimate(paired, STEERED_LEAD)
        both = f"{said} against {_said(truth)}, lead {_said(lead)}"
        claims["X4"].append(Check(beyond(lead, 0, 0), both))
        side = min(meta.side_of(0), _specific(p))
        claims["X5"].append(Check(side, f"{said}, null {p_value(p)}"))
    return claims


def stated() -> dict[str, tuple[str, str]]:
    """Each claim's words, and the paper's figure."""
    rows = re.findall(r"^\| ([STX]\d+) \| (.*?) \| (.*?) \|", RULES.read_text("utf-8"), re.M)
    return {claim: (words, figure) for claim, words, figure in rows}


def table(claims: dict[str, list[Check]], *, decides: bool = True) -> Iterator[str]:
    last = "Outcome" if decides else "Checks"
    yield f"| Claim | Their figure | Our figure and interval | {last} |"
    yield "|---|---|---|---|"
    texts = stated()
    for claim, checks in claims.items():
        (words, theirs), sides = texts[claim], [check.side for check in checks]
        ours = "<br>".join(_as_text(check.figure) for check in checks) or "not in this run"
        count = f"{sides.count(FOR)} for, {sides.count(AGAINST)} against, {sides.count(OPEN)} open"
        result = f"**{outcome(claim, sides)}** ({count})" if decides else count
        yield f"| {claim}. {words} | {theirs} | {ours} | {result} |"


def markdown(run: Run) -> str:
    blocks = [
        table(self_judgement(run, "absolute") | trilemma(run) | crossed(run)),
        [_as_text(each.sentence) for each in standings(run).values()],
        ["Under the relative rule, which is not the paper's quantity and decides nothing:"],
        table(self_judgement(run, "relative"), decides=False),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks)


def _datasets(run: Run) -> list[str]:
    return list(grouped(run.records("fitted_probes", ["dataset"]), "dataset"))


def _estimate(rows: Iterable[Row], columns: Columns = RESAMPLED) -> Estimate:
    (found,) = [stored_estimate(row, columns) for row in rows] or [_MISSING]
    return found


def _at_dose(rows: list[Row]) -> list[Row]:
    """The estimable rows at the dose nearest the paper's."""
    doses = grouped(measured(rows), "dose")
    return doses[min(sorted(doses), key=lambda dose: abs(dose - _DOSE))] if doses else []


def _positive(found: Estimate) -> Estimate:
    return Estimate(-found.value, -found.high, -found.low) if found.value < 0 else found


def _specific(p: float | None) -> int:
    return OPEN if p is None else FOR if p <= SPECIFIC_P else AGAINST if p > 0.5 else OPEN


def _place(source: str, target: str) -> str:
    return source if source == target else f"{source} → {target}"


def _said(found: Estimate, chance: float = 0) -> str:
    return interval(found.value, found.low, found.high, null=chance)


def _as_text(text: str) -> str:
    """A dataset's name is not Markdown."""
    return re.sub(r"([\\|<*`]|\](?=\())", r"\\\1", " ".join(text.split()))


def claims(run_file: Path) -> None:
    """Print each claim with its outcome, as Markdown."""
    typer.echo(markdown(Run(run_file)))


if __name__ == "__main__":
    typer.run(claims)

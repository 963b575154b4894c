"""Every section of a run, by name. The report draws these, and `export` saves their parts."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations, product
from typing import cast

from probescope.app.charts.style import RUNS, run_colours
from probescope.app.names import SIDES, Row, is_baseline, probe_order, spelt
from probescope.app.sections import (
    abstention,
    audit,
    compare,
    conflict_findings,
    conflicts,
    cosines,
    differences,
    generalisation,
    overview,
    published,
    quadrants,
    quality,
    steering,
    summary,
)
from probescope.app.sections.methods import methods
from probescope.app.sections.section import Section, Sentence, grouped, measured
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.analyses.audit import wording as audit_wording
from probescope.pipelines.analyses.audit.results import stored_audits
from probescope.pipelines.core.study import stored_study
from probescope.probes.window import distance_from_middle

_FIRST_DIRECTIONS = ("sawmil_true", "sawmil_false", "mean_difference", "W_meta", "W_truth")
_COMPARED_METRICS = ("mcc", "auc_true_false", "mcc_accepted")


@dataclass(frozen=True)
class Entry:
    """One view of a section. Of those with one name, the first that has results is the default."""

    chapter: str
    name: str  # as `export` takes it, with no user's text
    make: Callable[[], Section]
    view: Mapping[str, object] = field(default_factory=dict)  # what a page's menus would choose
    label: str = ""  # the view in words, for a heading
    reported: bool = True  # The report leaves out most views that differ by a menu alone.


def contents(run: Run) -> Iterator[Entry]:
    """In the report's order."""
    for part in (_findings, _audits, _quadrants, _conflicts, _controls, _quality, _transfer):
        yield from part(run)
    yield from _cosines(run)
    yield from _steering(run)
    yield Entry("Methods", "methods", lambda: methods(run).section())
    for name, make in (("data", overview.data), ("notes", overview.notes)):
        yield Entry("Provenance", f"run-{name}", partial(make, run))
    yield Entry("Provenance", "run-model", partial(overview.model, run))
    yield Entry("Provenance", "run-stages", partial(overview.stages, run), reported=False)


def across(runs: Sequence[Run]) -> Iterator[Entry]:
    """The sections that are of several runs at once."""
    from probescope.pipelines.analyses.steering.pooled import pool_steering  # SciPy is slow to load

    if 1 < len(runs) <= len(RUNS):
        yield from _compared(runs)
    pooled = pool_steering(runs)
    if families := cast(list[Row], pooled.summary.to_dict("records")):
        entry = partial(Entry, "Steering results")
        for family in families:
            make = partial(steering.pooled_family, pooled.configurations, family)
            view = {name: family[name] for name in ("direction", "domain") if family[name]}
            yield entry("pooled-steering", make, view | {"dose": f"{family['dose']:g}"})
        yield entry("pooled-summary", partial(steering.pooled_summary, families, pooled.repeats))


def _made(
    chapter: str, name: str, section: Section, view: Mapping[str, object] = {}, label: str = ""
) -> Entry:
    return Entry(chapter, name, lambda: section, view, label)


def _slug(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower().replace("'", "")))


def _findings(run: Run) -> Iterator[Entry]:
    alone = run.records("stages", ["stage"]) == [{"stage": "audit"}]  # then its picture leads
    answers = [*summary.own_audits(run), *summary.answers(run)]
    if answers and not alone:
        opening = Section(sentences=[Sentence(overview.opening(run))])
        yield _made("Summary", "summary-opening", opening)
        yield from (_made("Summary", each.name, each, each.view) for each in answers)
        left = summary.unanswered(run).caption
        yield _made("Summary", "unanswered", Section(sentences=[Sentence(left)] * bool(left)))
    for section in () if alone else overview.findings(run):
        yield _made("Findings", section.name or _slug(section.title), section)
    missing = overview.missing_results(run)
    yield _made(missing.title, "not-estimable", replace(missing, title=""))


def _audits(run: Run) -> Iterator[Entry]:
    for each in stored_audits(run):
        label = audit_wording.named(each)
        for section in audit.sections(each, run.path.name):
            name = f"audit-{section.name or _slug(section.title) or 'verdict'}"
            yield _made("Audit", name, section, {"audit": each.name, **section.view}, label)
            label = ""


def _quadrants(run: Run) -> Iterator[Entry]:
    entry = partial(Entry, "Quadrant counts")
    for rule in _rules(run):
        make = partial(quadrants.every_domain, run, rule)
        yield entry("quadrants", make, {"rule": rule}, f"{rule} rule")
    for domain, rule in product(grouped(run.records("funnel", ["domain"]), "domain"), _rules(run)):
        cells = run.records("quadrant_sweep", domain=domain, rule=rule, main=True)
        make = partial(quadrants.funnel, run, domain, cells)
        yield entry("question-funnel", make, {"domain": domain, "rule": rule}, reported=False)


def _rules(run: Run) -> list[str]:
    """The absolute rule comes first, unless it gives no estimate and the other does."""
    return list(dict.fromkeys([*(key["rule"] for key in conflicts.comparisons(run)[:1]), *SIDES]))


def _conflicts(run: Run) -> Iterator[Entry]:
    entry = partial(Entry, "Conflict AUC")
    for at, key in enumerate(conflicts.comparisons(run)):
        rows = run.records("conflict_estimates", **key, control="none")
        label = "{source} → {target}, {rule} rule".format(**key)
        make = partial(conflicts.components, rows, key["rule"])
        yield entry("conflict-curves", make, key, label, reported=not at)
        make = partial(conflict_findings.one_comparison, run, key)
        yield entry("conflict-summary", make, key, reported=not at)
        for statistic in compare.POSITIVE:
            make = partial(compare.conflicts_beside_paper, run, key, statistic)
            view, first = key | {"statistic": statistic}, not at and statistic == compare.BOTH
            yield entry("published-curves", make, view, label, reported=first)
        make = partial(conflicts.ordinary, rows, key["rule"])
        yield entry("ordinary-curves", make, key, label, reported=False)
    for rule in SIDES:
        make = partial(conflicts.every_comparison, run, rule)
        yield entry("every-comparison", make, {"rule": rule}, f"{rule} rule")


def _controls(run: Run) -> Iterator[Entry]:
    entry = partial(Entry, "Robustness")
    for rule in SIDES:
        make = partial(conflicts.every_control, run, rule)
        yield entry("every-control", make, {"rule": rule}, f"{rule} rule")
    for key in conflicts.comparisons(run):
        windows = run.records("conflict_estimates", **key, layer=None)
        yield entry("controls", partial(conflicts.controls, windows), key, reported=False)
        yield entry("fixed-effects", partial(conflicts.fixed_effects, windows), key, reported=False)
    for (source, rule), rows in grouped(
        run.records("judgement_steering"), "source", "rule"
    ).items():
        make, view = partial(steering.judgements, rows), {"source": source, "rule": rule}
        yield entry("judgement-effects", make, view, f"{source}, {rule} rule")


def _quality(run: Run) -> Iterator[Entry]:
    if notices := quality.ignored(run).notices:
        ignored = Section(sentences=[Sentence(text) for text, _ in notices])
        yield _made("Probe quality", "ignored", ignored)
    for dataset in grouped(run.records("fitted_probes", ["dataset"]), "dataset"):
        entry = partial(Entry, "Probe quality", view={"dataset": dataset}, label=dataset)
        mcc = quality.held_out(run, dataset, metric="mcc", **quality.AS_TRAINED)
        chosen = quality.held_out(run, dataset, chosen=True)
        own = [row for row in chosen if quality.AS_TRAINED.items() <= row.items()]
        probes, noun = quality.layered_probes(mcc), queries.row_noun(run, dataset)
        yield entry("mcc-by-layer", partial(quality.by_layer, mcc, probes, noun))
        yield entry("chosen-layers", partial(quality.at_chosen_layers, own))
        yield entry("monitor", partial(quality.as_monitor, own))
        yield entry("reliability", partial(quality.reliability_curves, run, own))
        for probe in probes:
            make = partial(compare.probe_beside_paper, run, dataset, probe)
            view = {"dataset": dataset, "probe": probe}
            alike = probe == "sawmil" and bool(published.like_dataset(run, dataset))
            yield entry("published-probes", make, view=view, reported=alike)
        entry = partial(entry, reported=False)
        yield entry("more-metrics", partial(quality.metrics, own, quality.MORE_METRICS))
        yield entry("pooling", partial(quality.by_pooling, chosen))
        yield entry("polarity", partial(quality.by_polarity, chosen))
        yield entry("selectivity", partial(quality.selectivity, own))
        for probe in probes:
            view = {"dataset": dataset, "probe": probe}
            yield entry("mcc-by-layer", partial(quality.by_layer, mcc, [probe], noun), view=view)
        fits = measured(row for row in chosen if row["polarity"] == "all")
        fits.sort(key=lambda row: (probe_order(row["probe"]), not row["own_pooling"]))
        for fit, *_ in grouped(fits, "probe", "pooling").values():
            yield from _calls(run, fit)


def _calls(run: Run, fit: Row) -> Iterator[Entry]:
    entry = partial(Entry, "Probe quality", reported=False)
    view = {name: fit[name] for name in ("dataset", "probe", "pooling")}
    own, conformal = stored_study(run).veracity.alpha, not fit["probe"].startswith("zero_shot")

    def confusion(alpha: float) -> Section:
        return abstention.confusion(run, fit, alpha)[0]

    yield entry("reliability", partial(quality.reliability_curves, run, [fit]), view)
    for alpha in dict.fromkeys([own, *abstention.alphas(run)] if conformal else [own]):
        at = view | {"alpha": alpha}
        yield entry("confusion", partial(confusion, alpha), at)
        if conformal:
            yield entry("coverage", partial(abstention.over_alphas, run, fit, alpha), at)


def _transfer(run: Run) -> Iterator[Entry]:
    entry, every = partial(Entry, "Generalisation"), generalisation.transferred(run)
    for metric in generalisation.SIGNED + generalisation.SHARES:
        make = partial(generalisation.every_probe, every, metric)
        yield entry("every-transfer", make, {"metric": metric}, reported=metric == "mcc")
        rows = [row for row in every if row["metric"] == metric]
        rows.sort(key=lambda row: (probe_order(row["probe"]), not row["own_pooling"]))
        for (probe, pooling), own in grouped(rows, "probe", "pooling").items():
            view = {"probe": probe, "pooling": pooling, "metric": metric}
            yield entry("transfer", partial(generalisation.one_probe, own), view, reported=False)


def _cosines(run: Run) -> Iterator[Entry]:
    entry, compared = partial(Entry, "Cosine directions"), queries.compared_directions(run)
    rules = [rule for rule in _rules(run) if any(row["rule"] == rule for row in compared)]
    for at, (rule, vector) in enumerate(product(rules or [""], cosines.measures(run))):
        layers = {
            (row["source"], row["direction"], row["rule"]): row["layers"]
            for row in compared
            if row["rule"] in (None, rule)
        }
        view = {"vectors": vector} | ({"rule": rule} if rule else {})
        offered = sorted({layer for own in layers.values() for layer in own})
        offered.sort(key=lambda layer: distance_from_middle(layer, run.info.n_layers or 1))
        few = [key for key in layers if len(layers) <= 8 or key[1] in _FIRST_DIRECTIONS]
        for layer in offered:
            make = partial(cosines.at_layer, run, few or list(layers), vector, layer)
            first = not at and layer == offered[0]
            label = f"{rule} rule" if rule else ""
            yield entry("cosine-matrix", make, view | {"layer": layer}, label, reported=first)
        for a, b in permutations(dict.fromkeys([*few, *layers]), 2):
            make = partial(cosines.over_layers, run, a, b, vector)
            pair = {"source": a[0], "direction": a[1], "against": spelt(b[:2])}
            yield entry("cosine-by-layer", make, view | pair, reported=False)
    yield entry("heads", partial(cosines.heads, run))


def _steering(run: Run) -> Iterator[Entry]:
    entry = partial(Entry, "Steering results")
    if steered := grouped(run.records("steering_estimates"), "dataset"):
        explained = Section(sentences=[Sentence(steering.EXPLANATION)])
        yield _made("Steering results", "steering-explained", explained)
    for dataset, rows in steered.items():
        for dose, own in sorted(grouped(rows, "dose").items(), reverse=True):
            view = {"dataset": dataset, "dose": f"{dose:g}"}
            label = f"{dataset}, dose {dose:g}"
            yield entry("steering", partial(steering.specificity, own), view, label)
        for own in grouped(measured(rows), "source", "direction", "rule").values():
            view = {n: own[0][n] for n in ("dataset", "direction", "source", "rule") if own[0][n]}
            yield entry("steering-by-layer", partial(steering.by_layer, own), view, reported=False)


def _compared(runs: Sequence[Run]) -> Iterator[Entry]:
    entry, names = partial(Entry, "Compare runs"), [run.name for run in runs]
    hues = run_colours(names[::-1], names)
    yield entry("compare-models", partial(compare.models, runs))
    yield entry("compare-differences", partial(differences.every_difference, runs))
    fits = [
        row
        for run in runs
        for row in run.records("fitted_probes", ["dataset", "probe", "layer"], chosen=True)
        if not is_baseline(row)
    ]
    fits.sort(key=lambda row: probe_order(row["probe"]))
    for (dataset, probe), metric in product(grouped(fits, "dataset", "probe"), _COMPARED_METRICS):
        make = partial(compare.quality, runs, hues, dataset, probe, metric)
        yield entry("compare-probes", make, {"dataset": dataset, "probe": probe, "metric": metric})
    keys = grouped(
        (key for run in runs for key in conflicts.comparisons(run)), "source", "target", "rule"
    )
    for (key, *_), statistic in product(keys.values(), compare.POSITIVE):
        pair = key["source"], key["target"]
        make = partial(compare.conflicts, runs, hues, pair, key["rule"], statistic)
        yield entry("compare-conflicts", make, key | {"statistic": statistic})

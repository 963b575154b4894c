"""The steering effects that a run stored, and all runs' effects pooled."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter
from typing import cast

import streamlit as st

from probescope.app.names import Row, sourced_direction
from probescope.app.sections import glossary, steering
from probescope.app.sections.section import Section, absent, grouped, measured
from probescope.app.widgets import draw, menus
from probescope.db.reader import Run
from probescope.pipelines.analyses.steering.pooled import Pooled, pool_steering


def show(run: Run, runs: Sequence[Run]) -> None:
    """One dataset of `run`, the effects pooled over `runs`, and then one domain's judgement."""
    draw.opening(steering.EXPLANATION, glossary.STEERING)
    judged = grouped(measured(run.records("judgement_steering")), "source")
    if datasets := grouped(run.records("steering_estimates"), "dataset"):
        left, right, _ = st.columns([2, 1, 2])
        rows = datasets[menus.choose("Dataset", datasets, at=left)]
        doses = grouped(sorted(rows, key=itemgetter("dose")), "dose")
        dose = menus.choose("Dose", doses, "{:g}".format, at=right, default=max(doses))
        _with_numbers_folded(steering.specificity(doses[dose]))
        _by_layer(rows)
    elif not judged:
        draw.section(absent(run, "steering results", "Run a study with --statements."))
    _over_runs(_pooled([(str(each.path), each.version) for each in runs], runs))
    if judged:
        draw.heading(steering.JUDGEMENTS)
        domain = menus.choose("Domain", judged, at=st.columns([2, 3])[0])
        _with_numbers_folded(steering.judgements(judged[domain]), titled=False)


def _with_numbers_folded(section: Section, *, titled: bool = True) -> None:
    draw.section(replace(section, table=None), titled=titled)
    if section.table:
        with st.expander("The numbers"):
            draw.section(Section(table=section.table))


def _by_layer(rows: Sequence[Row]) -> None:
    if directions := grouped(measured(rows), "source", "direction", "rule"):
        draw.heading("Does it hold at other layers and doses?")
        along = menus.choose(
            "Steered direction",
            directions,
            lambda key: sourced_direction(*key),
            at=st.columns([3, 2])[0],
            parameter="direction",
        )
        _with_numbers_folded(steering.by_layer(directions[along]))


class _OverRuns:
    """The pooled sections, each made once for all visitors."""

    def __init__(self, pooled: Pooled) -> None:
        summary = cast(list[Row], pooled.summary.to_dict("records"))
        self.families = families = {steering.family_of(row): row for row in summary}
        self.every = steering.pooled_summary(summary, pooled.repeats)
        self.one = cache(lambda key: steering.pooled_family(pooled.configurations, families[key]))


def _over_runs(pooled: _OverRuns) -> None:
    if pooled.families:
        draw.heading("Does it hold over all models and datasets?")
        family = menus.choose(
            "Direction and dose",
            pooled.families,
            lambda key: steering.family_name(*key),
            at=st.columns([3, 2])[0],
            default=steering.family_of(max(pooled.families.values(), key=itemgetter("n", "dose"))),
            parameter="pooled",
        )
        draw.section(pooled.one(family))
        with st.expander("Every direction and dose, pooled"):
            draw.section(pooled.every)


@st.cache_resource(max_entries=4, show_spinner="Pooling the runs")
def _pooled(versions: object, _runs: Sequence[Run]) -> _OverRuns:
    return _OverRuns(pool_steering(_runs))

"""An audit's effects, each beside the band of null directions."""

import pandas as pd

from probescope.app.charts.forest import forest
from probescope.app.charts.style import DELTA, GREY, Drawing
from probescope.app.names import wrapped
from probescope.pipelines.audit.record import Audit
from probescope.pipelines.audit.verdict_wording import EFFECT_NAMES

_NULLS = "Null directions"
_SERIES = {None: "The probe", "length": "Without length", "log_prob": "Without log-probability"}
_COLOURS = dict(zip([_NULLS, *_SERIES.values()], (GREY, DELTA, "#44AA99", "#B5793A"), strict=True))


def effects_table(audit: Audit) -> pd.DataFrame:
    rows = []
    for row in audit.where(part="reads"):
        if row["statistic"] in EFFECT_NAMES and row["against"] in _SERIES:
            name = f"{wrapped(row['data'])}\n{EFFECT_NAMES[row['statistic']].lower()}"
            own = {"row": name, "rule": row["rule"], "n": row["n"], "null_band": False}
            estimate = {key: row[key] for key in ("value", "low", "high")}
            rows.append(own | {"series": _SERIES[row["against"]]} | estimate)
            if row["null_low"] is not None:
                band = {"value": 0.5, "low": row["null_low"], "high": row["null_high"]}
                rows.append(own | {"series": _NULLS, "null_band": True} | band)
    return pd.DataFrame(rows)


def effects(audit: Audit) -> Drawing | None:
    """None where no effect could be estimated."""
    if not audit.where(part="reads", status="ok"):
        return None
    title = "AUC, with its 99% interval"
    return forest(
        effects_table(audit), _COLOURS, title, reference=0.5, domain=(0, 1), row_height=84
    )

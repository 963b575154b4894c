"""An `Estimate` as a row of a run's table, and back."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from probescope.probes.estimate import Estimate, NullBand

# The column of each field that a table keeps. Those of the null band begin with `null_`.
# Every such table also has `n`, `status` and `reason`.
Columns: TypeAlias = Mapping[str, str]

_BOUNDS = {"low": "low", "high": "high"}
_STEERED = _BOUNDS | {"null_p_value": "null_p_value"}

RESAMPLED: Columns = _BOUNDS | {"value": "value", "replicates": "replicates"}
NULL_CONTROL: Columns = {
    "value": "value",
    "null_low": "low",
    "null_high": "high",
    "null_draws": "replicates",
    "null_p_value": "p_value",
}
STEERED_STATEMENTS: Columns = _STEERED | {"value": "beta3", "null_values": "null_beta3"}
STEERED_JUDGEMENTS: Columns = _STEERED | {"value": "effect", "null_values": "null_effects"}
STEERED_LEAD: Columns = {"value": "lead", "low": "lead_low", "high": "lead_high"}
AUDITED: Columns = {
    name: name
    for name in (*RESAMPLED, "level", "null_low", "null_high", "null_draws", "null_p_value")
}


def estimate_row(
    keys: Mapping[str, Any], estimate: Estimate, columns: Columns = RESAMPLED
) -> dict[str, Any]:
    """`keys` are the row's other columns. What the estimate lacks is left out, and so is NULL."""
    if not estimate.estimable:
        return {**keys, "n": estimate.n, "status": "not_estimable", "reason": estimate.reason}
    null = vars(estimate.null) if estimate.null else {}
    fields = vars(estimate) | {f"null_{name}": value for name, value in null.items()}
    kept = {columns[name]: fields[name] for name in columns if fields.get(name) is not None}
    return {**keys, **kept, "n": estimate.n, "status": "ok"}


def stored_estimate(row: Mapping[str, Any], columns: Columns = RESAMPLED) -> Estimate:
    """The estimate in a row that `Run.records` gave."""
    if row["status"] != "ok":
        return Estimate.not_estimable(row["reason"], row["n"])
    fields = {name: row[column] for name, column in columns.items() if row.get(column) is not None}
    null = {name[5:]: fields.pop(name) for name in list(fields) if name.startswith("null_")}
    if values := tuple(null.get("values", ())):
        null |= {"low": min(values), "high": max(values), "draws": len(values), "values": values}
    return Estimate(**fields, n=row["n"], null=NullBand(**null) if "p_value" in null else None)

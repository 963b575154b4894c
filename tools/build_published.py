"""Rebuild the tables of the papers' figures: python -m tools.build_published RESULTS PAPER."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import typer

from probescope.pipelines.data.named_sets import TABLES

_MODELS = {
    "qwen25_7b": "Qwen2.5-7B",
    "llama31_8b": "Llama-3.1-8B",
    "qwen25_14b": "Qwen2.5-14B",
    "olmo3_7b_it": "OLMo-3-7B",
}
_DOMAINS = {"math": "Math", "movies": "Movies", "mmlu": "MMLU", "truthfulqa_binary": "TruthfulQA"}
_COLUMNS = {"meta_sj": "meta_mj_auc", "truth_oc": "truth_gt_auc", "delta_cb": "delta_auc"}
_KEY = ["model", "source", "target"]

# Each probe as it was trained, and the SVM on whole bags too.
_TABLES = {"A11", "A12", "A13", "A15", "A17", "A19", "A20"}
_PROBES = {
    "sAwMIL": "sawmil",
    "Zero-Shot": "zero_shot_original",
    "MD+CP": "mean_difference",
    "TTPD+CP": "ttpd",
    "sPCA+CP": "supervised_pca",
    "SVM": "svm",
}
_POOLINGS = {"bag": "bag", "instance": "last_token", "-": "text"}


def conflict_curves(results: Path) -> pd.DataFrame:
    """A row for each curve, with its mean over the window and any published interval for that."""

    def read(name: str) -> pd.DataFrame:
        table = pd.read_csv(results / f"{name}.csv")
        return (
            table.assign(source=table.domain, target=table.domain) if "domain" in table else table
        )

    held_out, forced = read("exp2a_grouped_all_layers"), read("ood_all_layer_transfer")
    # The paper does not say that Exp1 holds rows out within a domain, so those are left.
    between = read("id_all_layer_question_cluster_intervals").query("source != target")
    windows = read("exp2a_grouped_window"), read("exp2b_joint_source_target_window")
    rows = list(_curves(between.query("experiment == 'Exp1'"), "mix_c_over_b", "auc_mj"))
    for statistic, column in _COLUMNS.items():
        within = _intervals(windows[0], f"grouped_window_cb_{column}")
        across = _intervals(windows[1], column.partition("_")[0])
        rows += _curves(held_out, statistic, f"cb_{column}", within)
        rows += _curves(between.query("experiment == 'Exp2B'"), statistic, f"cb_{column}", across)
        rows += _curves(forced, statistic, column)
    return pd.DataFrame(rows)


def _intervals(windows: pd.DataFrame, prefix: str) -> pd.DataFrame:
    bounds = windows.set_index(_KEY)[[f"{prefix}_ci_low", f"{prefix}_ci_high"]]
    return bounds.set_axis(["low", "high"], axis=1)


def _curves(
    table: pd.DataFrame, statistic: str, column: str, intervals: pd.DataFrame | None = None
) -> Iterator[dict[str, object]]:
    for key, rows in table.sort_values("layer").groupby(_KEY):
        model, source, target = map(str, key)
        if rows.layer.tolist() != list(range(len(rows))):
            raise ValueError(f"{key} does not have each layer once")
        window = rows[column][(rows.layer / rows.layer.max()).between(0.4, 0.8)]
        bounds = {} if intervals is None else intervals.to_dict("index")[key]
        yield {
            "model": _MODELS[model],
            "source": _DOMAINS[source],
            "target": _DOMAINS[target],
            "statistic": statistic,
            "value": window.mean(),
            "low": bounds.get("low"),
            "high": bounds.get("high"),
            "layers": " ".join(f"{value:.3f}" for value in rows[column]),
        }


def probe_figures(paper: str) -> pd.DataFrame:
    """The cells of `_TABLES`, as printed. In the text, a table's rows come before its caption."""
    rows: list[list[str]] = []
    pending: list[list[str]] = []
    for line in paper.splitlines():
        if caption := re.match(r"Table (A\d+):", line):
            rows += [[caption[1], *cells] for cells in pending if caption[1] in _TABLES]
            pending = []
        elif len(cells := line.split("\t")) == 10 and cells[3] in _PROBES:
            pending.append(cells)
    names = [
        "table",
        "model",
        "type",
        "pooling",
        "probe",
        "dataset",
        "low",
        "value",
        "high",
        "layer",
        "depth",
    ]
    table = pd.DataFrame(rows, columns=names).replace({"probe": _PROBES, "pooling": _POOLINGS})
    return table.replace("-", "")


def build_published(results: Path, paper: Path, out: Path = TABLES) -> None:
    """RESULTS is artifacts/publication/tables of Yilong-Lu/Diagnosing_Correctness.

    PAPER is The Trilemma of Truth as text, with tabs between a table's cells.
    """
    for name, table in (
        ("paper_conflicts", conflict_curves(results)),
        ("paper_probes", probe_figures(paper.read_text(encoding="utf-8"))),
    ):
        table.to_csv(out / f"{name}.csv", index=False, float_format="%.6f", lineterminator="\n")


if __name__ == "__main__":
    typer.run(build_published)

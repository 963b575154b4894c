"""What a reader of the verdict alone would miss."""

from collections.abc import Iterator

from probescope.pipelines.analyses.audit.baseline_wording import BASELINES
from probescope.pipelines.analyses.audit.phrases import side
from probescope.pipelines.analyses.audit.record import Audit, Row


def weaknesses(audit: Audit) -> list[str]:
    """A sentence for each kind of failure, which names the data that show it."""
    places: dict[str, list[str]] = {}
    for failure, place in (*_on_statements(audit), *_against_baselines(audit)):
        places.setdefault(failure, []).append(place)
    return [f"{failure} on {', '.join(names)}." for failure, names in places.items()]


def _on_statements(audit: Audit) -> Iterator[tuple[str, str]]:
    def with_auc(row: Row) -> str:
        return f"{row['data']} (AUC {row['value']:.2f})"

    for every in audit.where(part="statements", statistic="auc", status="ok"):
        rows = audit.where(part="statements", data=every["data"], status="ok")
        found = {row["statistic"]: row for row in rows}
        plain, negated = (found.get(name) for name in ("affirmative_auc", "negated_auc"))
        if plain and negated and side(plain) > 0 > side(negated):
            yield "Negation reverses it", with_auc(negated)
        elif side(every) < 0:
            yield "It ranks false over true", with_auc(every)
        elif side(every) == 0:
            yield "It is not shown to tell true from false", with_auc(every)
        elif negated and side(negated) <= 0:
            yield "It is not shown to survive negation", with_auc(negated)


def _against_baselines(audit: Audit) -> Iterator[tuple[str, str]]:
    """Only where it works at all. To draw level with the model's own opinion is no failure."""
    claimed = {row["domain"] for row in audit.domains if row["verdict"] in ("correctness", "both")}
    for own in audit.where(part="baselines", statistic="auc", against=None, status="ok"):
        if side(own) <= 0 and not (own["unit"] == "answer" and own["data"] in claimed):
            continue
        key = {"data": own["data"], "unit": own["unit"], "statistic": "advantage", "status": "ok"}
        for gap in audit.where(**key):
            if side(gap, 0) < 0:
                yield f"It loses to {BASELINES[gap['against']]}", gap["data"]
            elif side(gap, 0) == 0 and gap["against"] in ("char_ngrams", "length"):
                yield f"It is not shown to beat {BASELINES[gap['against']]}", gap["data"]

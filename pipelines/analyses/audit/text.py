"""A whole audit as plain text, for the terminal."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

from probescope.pipelines.analyses.audit.findings import Line, findings
from probescope.pipelines.analyses.audit.results import AuditFacts
from probescope.pipelines.analyses.audit.wording import (
    STEPS,
    as_interval,
    beside_verdict,
    caveats,
    headline,
    ladder,
    verdict,
    verdict_name,
)
from probescope.probes.estimate import Estimate
from probescope.wording import printable

_WIDTH, _BAR = 100, 40


def as_text(audit: AuditFacts, closing: Sequence[str] = ()) -> str:
    """Names come from files, so nothing that a terminal would act on is let through."""

    def wrapped(text: str) -> str:
        return textwrap.fill(printable(text), _WIDTH, break_on_hyphens=False)

    blocks = [wrapped(f"Audit {audit.name}")]
    for found in audit.domains:
        named = f"{found.domain}, {found.score}" if len(audit.scores) > 1 else found.domain
        heading = wrapped(f"{named}: {verdict_name(audit, found)}")
        blocks.append("\n".join([heading, *_ladder_as_text(ladder(audit, found))]))
        blocks.append(wrapped(" ".join([verdict(audit, found), *beside_verdict(audit, found)])))
    blocks += map(wrapped, [*headline(audit)[len(audit.domains) :], " ".join(caveats(audit))])
    for each in findings(audit):
        lines = [each.title, *_aligned(each.lines), *map(wrapped, each.refusals)]
        blocks.append("\n".join([*lines, *[wrapped(each.caption)] * bool(each.lines)]))
    return "\n\n".join([*blocks, *map(wrapped, closing)]).replace("\N{NO-BREAK SPACE}", " ")


def _ladder_as_text(effects: Mapping[str, Mapping[str, Estimate]]) -> Iterator[str]:
    width = max([23, *(len(as_interval(x)) for own in effects.values() for x in own.values())]) + 2
    for effect, steps in effects.items():
        heading = f"{effect.capitalize()} effect, as an AUC"
        yield f"  {heading:<{25 + width}}{'0':<19}{'0.5':<21}1"
        for step, estimate in steps.items():
            bar = [" "] * (_BAR + 1)
            bar[_BAR // 2] = "|"
            if estimate.estimable:
                low, high = round(estimate.low * _BAR), round(estimate.high * _BAR)
                bar[low : high + 1] = "-" * (high + 1 - low)
                bar[round(estimate.value * _BAR)] = "o"
            yield f"    {STEPS[step]:<23}{as_interval(estimate):<{width}}{''.join(bar)}".rstrip()


def _aligned(lines: Sequence[Line]) -> Iterator[str]:
    rows = [list(map(printable, row)) for row in (*lines[:1], *(each.values() for each in lines))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

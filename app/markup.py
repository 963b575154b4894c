"""HTML for text that may come from a user or a run file. Every argument is escaped.

Streamlit's own captions, alerts and tables render Markdown, which fetches images.
"""

from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Literal, NamedTuple, NewType

Tone = Literal["info", "warning", "error"]
Score = NewType("Score", str)  # HTML that `score` made


class Marked(NamedTuple):
    """Text on a colour, whose `strength` runs from 0 to 1. `title` shows on pointing at it."""

    text: str
    colour: str
    strength: float
    title: str


STYLE = """<style>
[data-testid=stMainBlockContainer] { padding: 4rem 2.5rem 4rem; max-width: 1240px }
@media (max-width: 640px) { [data-testid=stMainBlockContainer] { padding: 4rem 1rem } }
[data-testid=stMain] h1 { font-size: 2.1rem; padding: .4rem 0 .8rem }
[data-testid=stMain] h3 { font-size: 1.35rem; padding-top: 1.2rem }
[data-testid=stSidebarHeader]::before { content: "probescope"; font-size: 1.4rem; font-weight: 700;
  padding-left: .5rem }
[data-testid=stPageLink] p { color: #1A80C4; font-weight: 600; font-size: .875rem }
[data-testid=stPageLink] a { padding-left: 0 }
[class*=st-key-under-] [data-testid=stPopoverButton] { min-height: 1.6rem; opacity: .65 }
[class*=st-key-under-] [data-testid=stPopoverButton] p { font-size: .8rem }
[data-testid=stPopoverBody] [data-testid=stVerticalBlock] { gap: .5rem }
[class*=st-key-under-chart] { margin-top: -1.3rem }
/* Streamlit's table of a chart's data saves text as spreadsheet formulas. */
[data-testid=stElementToolbarButton]:has([aria-label^="Show data"]) { display: none }
[data-testid=stHtml] { overflow-wrap: anywhere }
.ps-caption { font-size: .875rem; opacity: .75; margin: 0; max-width: 60rem }
.ps-text { margin: 0; max-width: 60rem }
/* A doubled space is another token, so it must show. */
.ps-text, .ps-caption, .ps-table :is(th, td) { white-space: pre-wrap }
.ps-notice { padding: .6rem .9rem; border-left: 4px solid var(--tone); border-radius: 4px;
  background: color-mix(in srgb, var(--tone) 12%, transparent); font-size: .92rem }
.ps-info { --tone: #1A80C4 } .ps-warning { --tone: #E69F00 } .ps-error { --tone: #D55E00 }
.ps-notice progress { display: block; width: 100%; height: .6rem; accent-color: #1A80C4 }
.ps-finding b { font-size: 1.1rem; font-weight: 600 }
.ps-finding p { font-size: .92rem; margin: .5rem 0 0 }
.ps-answer p { margin: 0; font-size: .875rem; line-height: 1.3; max-width: 60rem }
.ps-answer .ps-caption { font-size: .75rem; margin-top: .2rem }
.ps-tiles { display: grid; gap: .75rem;
  grid-template-columns: repeat(auto-fit, minmax(11rem, 1fr)) }
.ps-tile { border: 1px solid #868B9655; border-top: 3px solid var(--tone); border-radius: 6px;
  padding: .6rem .9rem }
.ps-tile b { display: block; font-size: 1.6rem; font-weight: 600; line-height: 1.35 }
.ps-tile span { font-size: .85rem; opacity: .8 }
.ps-scroll { overflow-x: auto }
.ps-table { border-collapse: collapse; width: 100%; font-size: .875rem;
  font-variant-numeric: tabular-nums; overflow-wrap: break-word }
.ps-table th { text-align: left; font-weight: 600; vertical-align: bottom }
.ps-table th, .ps-table td { padding: .4rem .7rem; border-bottom: 1px solid #868B9640 }
.ps-scroll::-webkit-scrollbar, .ps-rows::-webkit-scrollbar { width: 6px; height: 6px }
.ps-scroll::-webkit-scrollbar-thumb, .ps-rows::-webkit-scrollbar-thumb { background: #868B9688;
  border-radius: 3px }
/* A scroll timeline runs only where there is something to scroll to. */
:is(.ps-scroll, .ps-rows)::before { content: "Scroll sideways for more →"; display: block;
  position: sticky; left: 0; height: 0; overflow: hidden; text-align: right; font-size: .75rem;
  color: #1A80C4; animation: ps-cue linear both; animation-timeline: scroll(nearest inline) }
@keyframes ps-cue { from, to { height: 1.3rem } }
@supports not (animation-timeline: scroll()) {
  :is(.ps-scroll, .ps-rows)::before { animation: none }
  @media (max-width: 640px) {
    :is(.ps-scroll, .ps-rows):has(th:nth-child(5))::before { height: 1.3rem }
  }
}
@media (max-width: 640px) {
  .ps-scroll .ps-table:has(th:nth-child(5)) { width: max-content; min-width: 100% }
  .ps-scroll .ps-table:has(th:nth-child(5)) :is(th, td) { max-width: 11rem }
  .ps-scroll .ps-table:has(th:nth-child(5)) :is(th, td):first-child { max-width: 8.5rem }
}
.st-key-quadrants { display: grid; grid-template-columns: 1fr 1fr; gap: .5rem }
.st-key-quadrants button { min-height: 6.5rem; border: 0; border-top: 4px solid var(--tone);
  background: color-mix(in srgb, var(--tone) 16%, transparent); color: inherit }
.st-key-quadrants button:hover { background: color-mix(in srgb, var(--tone) 32%, transparent) }
.st-key-quadrants button[kind=primary] { box-shadow: inset 0 0 0 2px currentColor }
.st-key-quadrants button p { font-size: .85rem; white-space: normal }
.st-key-quadrants strong { display: block; font-size: 2rem; font-weight: 600; line-height: 1.3 }
.ps-rows { max-height: 38rem; overflow: auto }
.ps-rows table { font-size: .82rem }
.ps-rows th, .ps-rows td { padding: .35rem .45rem; vertical-align: top }
.ps-rows td:first-child { min-width: 11rem }
.ps-rows td div { max-height: 10rem; overflow-y: auto }
.ps-rows a { color: #1A80C4; font-weight: 600; text-decoration: none; white-space: nowrap;
  font-size: .75rem; margin-right: .7rem }
.ps-glossary { display: grid; grid-template-columns: fit-content(30%) 1fr; gap: .3rem 1rem;
  margin: 0; font-size: .875rem; overflow-wrap: break-word }
.ps-glossary dt { font-weight: 600 } .ps-glossary dd { margin: 0 }
.ps-tokens { display: flex; flex-wrap: wrap; gap: 1rem 3px; text-align: center }
.ps-tokens > div { display: grid; gap: 3px; min-width: 3.2rem }
.ps-tokens > div:first-child { text-align: right; padding-right: .5rem }
.ps-tokens span { font-size: .8rem; line-height: 1.8rem; padding: 0 .3rem; border-radius: 3px }
.ps-tokens .ps-token { font-size: 1.05rem; white-space: pre; min-height: 1.8rem }
.ps-score { background: color-mix(in srgb, var(--tone) var(--strength), transparent) }
.ps-chat { display: grid; grid-template-columns: max-content minmax(0, 1fr); gap: .35rem 1rem;
  margin: .5rem 0 .8rem 1rem; max-width: 60rem }
.ps-chat dt { font-size: .8rem; font-weight: 600; line-height: 1.6rem; opacity: .75 }
.ps-chat dd { margin: 0; white-space: pre-wrap; line-height: 1.6rem; max-height: 20rem;
  overflow-y: auto }
.ps-chat .ps-score { border-radius: 3px; padding: .15rem 0 }
.ps-chat code { display: block; white-space: pre-wrap; color: inherit; opacity: .75 }
.ps-confident { box-shadow: inset 0 0 0 2px currentColor; font-weight: 700 }
</style>"""


def paragraph(text: str) -> str:
    """Ordinary text."""
    return f'<p class="ps-text">{escape(text)}</p>'


def caption(text: str) -> str:
    """Small, faint text."""
    return f'<p class="ps-caption">{escape(text)}</p>'


def notice(text: str, tone: Tone, fraction: float | None = None) -> str:
    """A coloured box, with a progress bar if there is a `fraction`."""
    bar = "" if fraction is None else f'<progress value="{fraction:.3f}"></progress>'
    return f'<div class="ps-notice ps-{tone}" role="status">{escape(text)}{bar}</div>'


def finding(question: str, answer: Iterable[str]) -> str:
    """A bold question above its sentences."""
    sentences = "".join(f"<p>{escape(sentence)}</p>" for sentence in answer)
    return f'<div class="ps-finding"><b>{escape(question)}</b>{sentences}</div>'


def answer(verdict: str, text: str, note: str) -> str:
    """A bold verdict that runs on into its evidence, above a faint note."""
    said = f"<p><b>{escape(verdict)}</b> {escape(text)}</p>"
    return f'<div class="ps-answer">{said}{note and caption(note)}</div>'


def tiles(entries: Iterable[tuple[str, str, str, str]]) -> str:
    """Each entry is a name, a value, a line below the value, and a colour."""
    cells = "".join(
        f'<div class="ps-tile" style="--tone: {escape(colour)}"><span>{escape(name)}</span>'
        f"<b>{escape(value)}</b><span>{escape(detail)}</span></div>"
        for name, value, detail, colour in entries
    )
    return f'<div class="ps-tiles">{cells}</div>'


def table(rows: Sequence[Mapping[str, object]]) -> str:
    """The first row's keys are the heads of the columns."""
    cells = ([escape(str(cell)) for cell in row.values()] for row in rows)
    return f'<div class="ps-scroll">{_table(rows[0], cells)}</div>'


def listing(rows: Sequence[Mapping[str, str]], links: Sequence[Mapping[str, str]]) -> str:
    """A table that scrolls. A row's links, by name, end its first cell, and open in a new tab."""
    cells = [[f"<div>{escape(cell)}</div>" for cell in row.values()] for row in rows]
    for line, own in zip(cells, links, strict=True):
        for name, address in own.items():
            line[0] += f'<a href="{escape(address)}" target="_blank">{escape(name)}</a>'
    return f'<div class="ps-rows" tabindex="0">{_table(rows[0], cells)}</div>'


def _table(names: Iterable[str], html_cells: Iterable[list[str]]) -> str:
    head = "".join(f"<th>{escape(name)}</th>" for name in names)
    body = "".join(f"<tr><td>{'</td><td>'.join(line)}</td></tr>" for line in html_cells)
    return f'<table class="ps-table"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'


def tones(colours: Mapping[str, str]) -> str:
    """A colour for the widget with each key."""
    rules = (f".st-key-{escape(key)} {{ --tone: {escape(hue)} }}" for key, hue in colours.items())
    return f"<style>{' '.join(rules)}</style>"


def glossary(terms: Mapping[str, str]) -> str:
    """Each term beside its meaning."""
    body = "".join(
        f"<dt>{escape(term)}</dt><dd>{escape(text)}</dd>" for term, text in terms.items()
    )
    return f'<dl class="ps-glossary">{body}</dl>'


def score(text: str, colour: str, strength: float, *, outlined: bool, title: str = "") -> Score:
    """`strength` runs from 0 to 1."""
    return Score(
        f'<span class="ps-score{" ps-confident" * outlined}" title="{escape(title)}" '
        f'style="--tone: {escape(colour)}; --strength: {strength * 75:.0f}%">{escape(text)}</span>'
    )


def conversation(turns: Iterable[tuple[str, Iterable[str | Marked], str]]) -> str:
    """Each turn is a role, the pieces of its text, and what else it holds, such as a tool call."""

    def html(piece: str | Marked) -> str:
        if isinstance(piece, str):
            return escape(piece)
        return score(piece.text, piece.colour, piece.strength, outlined=False, title=piece.title)

    body = "".join(
        f"<dt>{escape(role)}</dt><dd>{''.join(map(html, pieces))}"
        f"{others and f'<code>{escape(others)}</code>'}</dd>"
        for role, pieces, others in turns
    )
    return f'<dl class="ps-chat">{body}</dl>'


def tokens(heads: Iterable[str], columns: Iterable[tuple[str, Iterable[Score]]]) -> str:
    """Each token above its scores, one for each head."""
    names = "".join(f"<span>{escape(head)}</span>" for head in ("Token", *heads))
    body = "".join(
        f'<div><span class="ps-token">{escape(text)}</span>{"".join(scores)}</div>'
        for text, scores in columns
    )
    return f'<div class="ps-tokens"><div>{names}</div>{body}</div>'

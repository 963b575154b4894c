"""Charts as files, drawn with no browser and no network."""

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

import altair as alt

from probescope.app.charts.style import GREY, INK, Drawing

# In inches: one column of a two-column paper, and both.
WIDTHS = {"column": 3.3, "full": 6.9}
FORMATS = {".pdf": "application/pdf", ".svg": "image/svg+xml", ".png": "image/png"}
DOTS_PER_INCH = 600
_POINT = 0.68  # what a pixel of the layout measures in print, so that 11 pixels are 7.5 points
_LETTER = 5.9  # the mean width of a letter, in those pixels
_LINE = 12
_TURNED_NUMBER = 38  # the height of a cell whose number is turned upright
_NARROWEST = 80
_FONT = "Liberation Sans, Arial, Helvetica, sans-serif"  # vl-convert brings the first
_TALLEST = {"column": 190, "full": 250}
_PANELS = {"column": 2, "full": 4}
# vl-convert aborts the process on a label that holds one of these.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

alt.data_transformers.disable_max_rows()


def inline_svg(drawing: Drawing, pixels: int) -> str:
    """For a page, whose text colour and background it takes."""
    spec = _spec(drawing) | {"background": "transparent", "config": _style(INK, 12)}
    if "facet" not in spec:  # Its panels have their own sizes, and cannot be fitted.
        spec |= {"width": pixels, "autosize": {"type": "fit-x", "contains": "padding"}}
        _fix_legends(spec, 0.7 * pixels)
    return _svg(spec)


def printed(drawing: Drawing, suffix: str, width: str = "column") -> bytes:
    """In one of the `FORMATS`, black on white, and exactly one of the `WIDTHS` wide."""
    import vl_convert

    inches = WIDTHS[width]
    across, down, rest = _laid_out(drawing, width)
    # The converters take a bare number as points.
    unit, each = ("in", 1) if suffix == ".svg" else ("", 72)
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" version="1.1" width="{each * inches:g}{unit}" '
        f'height="{each * inches * down / across:.4f}{unit}" viewBox="0 0 {across:g} {down:g}" '
        f'color="black">{rest}'
    )
    if suffix == ".svg":
        return svg.encode()
    if suffix == ".pdf":
        return vl_convert.svg_to_pdf(svg)
    return vl_convert.svg_to_png(svg, ppi=DOTS_PER_INCH)


def _laid_out(drawing: Drawing, width: str) -> tuple[float, float, str]:
    """The picture's size in pixels, and its SVG after the opening tag."""
    pixels = round(72 * WIDTHS[width] / _POINT)
    spec = _spec(drawing)
    spec.update(background="white", config=_style("black", 11), padding=3)
    spec["config"]["aria"] = False  # Print has no use for each mark's description.
    plot, panels = spec, 1
    if "facet" in spec:
        plot, panels = spec["spec"], min(_PANELS[width], len(spec["facet"]["sort"]))
        spec |= {"columns": panels, "spacing": 12}
        plot["height"] = 110
        names = _lines((pixels - 50) / panels - 12)
        spec["facet"]["header"] |= {"labelFontSize": 11, "labelExpr": names, "labelLimit": 0}
    elif isinstance(spec.get("height"), int):
        spec["height"] = min(spec["height"], _TALLEST[width])
    plot["width"] = 0.7 * pixels / panels
    _fix_legends(spec, 0.95 * pixels)
    _wrap_names(plot, pixels, panels)
    # Vega's own fitting cuts legends off. So the names take the room that they need, and the plot
    # is drawn again in what is left.
    for _ in range(4):
        start, _, rest = _svg(spec).partition(">")
        across, down = map(float, re.findall(r'viewBox="0 0 (\S+) (\S+)"', start)[0])
        if abs(pixels - across) <= 3:
            break
        plot["width"] = max(plot["width"] + (pixels - across) / panels, _NARROWEST)
    return across, down, rest


def _spec(drawing: Drawing) -> dict[str, Any]:
    spec: dict[str, Any] = _xml_safe(drawing.to_dict(validate=False))
    return spec


def _fields(spec: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each channel of each layer, with its definition."""
    for part in spec.get("layer", ()):
        yield from _fields(part)
    yield from ((c, f) for c, f in spec.get("encoding", {}).items() if isinstance(f, dict))


def _style(ink: str, size: int) -> dict[str, Any]:
    words = {"labelColor": ink, "titleColor": ink, "labelFontSize": size, "titleFontSize": size + 1}
    words |= {"titleFontWeight": "normal"}
    return {
        "font": _FONT,
        "view": {"stroke": None},
        "axis": words | {"gridColor": GREY, "gridOpacity": 0.2, "titlePadding": 8},
        "legend": words
        | {"layout": {"bottom": {"direction": "vertical", "margin": 4, "offset": 8}}},
    }


def _fix_legends(spec: dict[str, Any], pixels: float) -> None:
    """On a page their columns follow the plot's width, which is not known when a file is sized."""
    for _, field in _fields(spec):
        if (legend := field.get("legend")) and isinstance(legend.get("columns"), dict):
            legend["columns"] = {"expr": legend["columns"]["expr"].replace("width", f"{pixels:g}")}
            legend["labelExpr"] = _lines(0.8 * pixels)


def _wrap_names(plot: dict[str, Any], pixels: int, panels: int) -> None:
    """A long title or name takes more lines, and not the room of the plot."""
    room, lanes, lines = 0.5 * pixels, 1, 1
    named = any(c == "y" and "labelExpr" in (f.get("axis") or {}) for c, f in _fields(plot))
    share = 0.6 if named else 0.85
    for channel, field in _fields(plot):
        axis, names = field.get("axis") or {}, (field.get("scale") or {}).get("domain", ())
        titled = axis if "title" in axis else field
        if channel in ("x", "y") and isinstance(titled.get("title"), str):
            length = max(share * pixels / panels, 120) if channel == "x" else 215
            titled["title"] = textwrap.wrap(titled["title"], int(length / _LETTER))
        if isinstance(axis.get("labelAngle"), dict):
            axis["labelAngle"] = -90  # Slanted names would take their room from the cells.
            plot["height"] = {"step": max(plot["height"]["step"], _TURNED_NUMBER)}
        for guide in (axis, field.get("legend") or {}):
            if guide.get("labelLimit"):  # On paper, no tooltip has the rest of a name.
                guide.update(labelExpr=_lines(guide["labelLimit"]), labelLimit=0)
        if channel == "yOffset":
            lanes = len(names)
        if not axis.get("labelExpr", "").startswith("split("):
            continue
        if channel == "y":
            axis["labelExpr"] = _lines(room)
            axis["labelOffset"] = {"expr": f"-{_LINE / 2} * (length({_lines(room)}) - 1)"}
            axis["labelLineHeight"] = _LINE
            lines = max([lines, *(len(re.findall(_line(room), str(name))) for name in names)])
            if "config" in plot:  # A legend may then reach under the names.
                plot["config"]["legend"]["layout"]["bottom"]["anchor"] = "end"
        elif axis.get("labelAngle") == 0 and names:
            axis["labelExpr"] = _lines(max(0.7 * pixels / len(names), 8 * _LETTER))
    if isinstance(height := plot.get("height"), dict) and "for" in height:  # named rows
        height["step"] = max(26, 17 * lanes + 4, _LINE * lines + 8)


def _line(pixels: float) -> str:
    """A pattern for a line of at most this width, which ends at a space if it can."""
    most = int(pixels / _LETTER)
    return rf"(.{{1,{most}}})(?: |\n|$)|(.{{{most}}})"


def _lines(pixels: float) -> str:
    """A Vega expression for a label as such lines."""
    line = f"regexp({json.dumps(_line(pixels))}, 'g')"
    return f"split(trim(replace(datum.label, {line}, '$1$2\\n')), '\\n')"


def _svg(spec: dict[str, Any]) -> str:
    import vl_convert  # It takes a while, and a page needs it only for a download.

    return vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])


def _xml_safe(spec: Any) -> Any:
    if isinstance(spec, dict):
        return {name: _xml_safe(part) for name, part in spec.items()}
    if isinstance(spec, list):
        return list(map(_xml_safe, spec))
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], spec) if type(spec) is str else spec

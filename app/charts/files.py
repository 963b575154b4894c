"""Charts as files, drawn with no browser and no network."""

import re
import textwrap
from typing import Any

import altair as alt

from probescope.app.charts.style import GREY, INK, Drawing

# In inches: one column of a two-column paper, and both.
WIDTHS = {"column": 3.3, "full": 6.9}
FORMATS = {".pdf": "application/pdf", ".svg": "image/svg+xml", ".png": "image/png"}
DOTS_PER_INCH = 600
_POINT = 0.68  # what a pixel of the layout measures in print, so that 11 pixels are 7.5 points
_LETTER = 5.9  # the mean width of a letter, in those pixels
_FONT = "Liberation Sans, Arial, Helvetica, sans-serif"  # vl-convert brings the first
_TALLEST = {"column": 190, "full": 250}
_PANELS = {"column": 2, "full": 4}
# vl-convert aborts the process on a label that holds one of these.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")

alt.data_transformers.disable_max_rows()


def inline_svg(drawing: Drawing, pixels: int) -> str:
    """For a page, whose text colour and background it takes."""
    spec = _fitted(drawing, pixels) | {"background": "transparent", "config": _style(INK, 12)}
    return _svg(spec)


def printed(drawing: Drawing, suffix: str, width: str = "column") -> bytes:
    """In one of the `FORMATS`, black on white, and exactly one of the `WIDTHS` wide."""
    import vl_convert

    inches = WIDTHS[width]
    pixels = round(72 * inches / _POINT)
    spec = _fitted(drawing, pixels) | {"background": "white", "config": _style("black", 11)}
    room = pixels
    if "facet" in spec:
        spec["columns"], spec["spacing"] = _PANELS[width], 12
        room = (pixels - 60) // _PANELS[width] - 12
        spec["spec"] |= {"width": room, "height": round(0.8 * room)}
    elif isinstance(spec.get("height"), int):
        spec["height"] = min(spec["height"], _TALLEST[width])
    _wrap_names(spec, pixels, room)
    start, _, rest = _svg(spec).partition(">")
    across, down = map(float, re.findall(r'viewBox="0 0 (\S+) (\S+)"', start)[0])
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


def _fitted(drawing: Drawing, pixels: int) -> dict[str, Any]:
    spec: dict[str, Any] = _xml_safe(drawing.to_dict(validate=False))
    if "facet" in spec:  # Its panels have their own sizes, and cannot be fitted.
        return spec
    return spec | {"width": pixels, "autosize": {"type": "fit-x", "contains": "padding"}}


def _style(ink: str, size: int) -> dict[str, Any]:
    words = {"labelColor": ink, "titleColor": ink, "labelFontSize": size, "titleFontSize": size + 1}
    words |= {"titleFontWeight": "normal"}
    return {
        "font": _FONT,
        "view": {"stroke": None},
        "axis": words | {"gridColor": GREY, "gridOpacity": 0.2, "titlePadding": 8},
        "legend": words | {"layout": {"bottom": {"direction": "vertical", "margin": 4}}},
    }


def _wrap_names(spec: dict[str, Any], pixels: int, room: int) -> None:
    """A long title or name takes more lines, and not the room of the plot."""
    for part in [*spec.get("layer", ()), *filter(None, [spec.get("spec")])]:
        _wrap_names(part, pixels, room)
    if isinstance(facet := spec.get("facet"), dict) and "header" in facet:
        facet["header"] |= {"labelFontSize": 11, "labelExpr": _lines(room), "labelLimit": 0}
    for channel, field in spec.get("encoding", {}).items():
        if not isinstance(field, dict):
            continue
        if channel in ("x", "y") and isinstance(field.get("title"), str):
            length = 0.62 * pixels if channel == "x" and room == pixels else 205
            field["title"] = textwrap.wrap(field["title"], int(length / _LETTER))
        if (axis := field.get("axis")) and axis.get("labelExpr", "").startswith("split("):
            axis["labelExpr"] = _lines(0.52 * pixels)
            if isinstance(angle := axis.get("labelAngle"), dict):
                angle["expr"] = angle["expr"].replace("windowSize()[0]", str(pixels))
        if (legend := field.get("legend")) and field.get("type") == "nominal":
            legend["labelExpr"] = _lines(0.75 * pixels)


def _lines(pixels: float) -> str:
    """A Vega expression for a label as lines of at most this width, broken at spaces if it can."""
    most = int(pixels / _LETTER)
    line = f"regexp('(.{{1,{most}}})(?: |\\\\n|$)|(.{{{most}}})', 'g')"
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

"""LaTeX for text that may come from a user or a run file. Every argument is escaped."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from probescope.wording import printable

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_MATHS = {
    **{
        chr(0x3B1 + at): name if name == "o" else f"\\{name}"
        for at, name in enumerate(_GREEK.split())
    },
    "Δ": r"\Delta",
    "Σ": r"\Sigma",
    "Φ": r"\Phi",
    "Ω": r"\Omega",
    "→": r"\rightarrow",
    "←": r"\leftarrow",
    "≤": r"\leq",
    "≥": r"\geq",
    "≈": r"\approx",
    "±": r"\pm",
    "·": r"\cdot",
    "²": "^2",
    "\N{MULTIPLICATION SIGN}": r"\times",
    "\N{MINUS SIGN}": "-",
}
_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"${command}$" for sign, command in _MATHS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"{\ttfamily\char34}",
        # After the end of a row, LaTeX would read these as that command's options.
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
        "\N{NO-BREAK SPACE}": "~",
    }
)
# How many letters of \footnotesize fit in one column and in both, and in the gap between cells.
_COLUMN, _PAGE, _GAP = 58, 122, 2
_LONGEST_FLOAT = 45  # rows


def text(words: str) -> str:
    """On one line. Letters of other scripts stay as they are, for XeLaTeX or LuaLaTeX."""
    line = printable(re.sub(r"[ \t\r\n]+", " ", unicodedata.normalize("NFC", words)))
    return re.sub(r"([-',])(?=\1)", r"\1{}", line.translate(_ESCAPES))  # no ligatures


def comments(lines: Iterable[str]) -> str:
    """A line each."""
    return "".join(f"% {text(line)}\n" for line in lines)


def caption(words: str) -> str:
    """For a figure or a table."""
    return f"\\caption{{{text(words)}}}\n"


def table(rows: Sequence[Mapping[str, object]], about: str) -> str:
    """With booktabs' rules. The first row's keys are the heads of the columns."""
    lines = [list(rows[0]), *([str(cell) for cell in row.values()] for row in rows)]
    columns = list(zip(*lines, strict=True))
    whole = [max(map(len, column)) for column in columns]
    shares = _shares(columns, whole)
    # \raggedright takes the meaning of \\ away.
    start, end = ("\\raggedright ", "\\tabularnewline") if shares else ("", "\\\\")
    head, *body = (f"{' & '.join(start + text(cell) for cell in line)} {end}\n" for line in lines)
    layout = "".join(f"p{{\\dimexpr {share:.3f}\\linewidth-2\\tabcolsep}}" for share in shares)
    layout = layout or "".join("r" if _are_numbers(column[1:]) else "l" for column in columns)
    kind = "table" if sum(whole) + _GAP * len(whole) <= _COLUMN else "table*"
    # longtable cannot be used in two columns, so a long table is several, a page each.
    floats = (
        f"\\begin{{{kind}}}\n\\centering\n{caption('Continued.' if at else about)}"
        "\\footnotesize\n\\setlength{\\tabcolsep}{4pt}\n"
        f"\\begin{{tabular}}{{{layout}}}\n\\toprule\n{head}\\midrule\n"
        f"{''.join(body[at : at + _LONGEST_FLOAT])}"
        f"\\bottomrule\n\\end{{tabular}}\n\\end{{{kind}}}\n"
        for at in range(0, len(body), _LONGEST_FLOAT)
    )
    return "% Needs \\usepackage{booktabs}.\n" + "\\clearpage\n".join(floats)


def _shares(columns: Sequence[Sequence[str]], whole: Sequence[int]) -> list[float]:
    """Each column's share of the line, where wrapping cells is needed and makes the table fit."""
    least = [1 + max(len(word) for cell in own for word in cell.split(" ")) for own in columns]
    room = _PAGE - _GAP * len(columns)
    if sum(whole) <= 0.7 * room or sum(least) > room:
        return []
    wanted = [max(most - need, 0.01) ** 0.5 for most, need in zip(whole, least, strict=True)]
    spare = (room - sum(least)) / sum(wanted)
    return [(need + spare * more + _GAP) / _PAGE for need, more in zip(least, wanted, strict=True)]


def _are_numbers(cells: Iterable[str]) -> bool:
    return all(re.fullmatch(r"[\N{MINUS SIGN}\N{EN DASH}\d.,%e+-]*", cell) for cell in cells)

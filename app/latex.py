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
    """With booktabs' rules. The first row's keys are the heads of the columns.

    One that is too wide or too long for a page becomes several, since longtable cannot be used in
    two columns.
    """
    columns = [[name, *(str(row[name]) for row in rows)] for name in rows[0]]
    if _needed(columns) > _PAGE:  # Then an interval may take two lines.
        columns = [[cell.replace("\N{NO-BREAK SPACE}", " ") for cell in own] for own in columns]
    groups = [columns[:2]]
    for column in columns[2:]:
        if _needed([*groups[-1], column]) > _PAGE:
            groups.append(columns[:1])
        groups[-1].append(column)
    parts = [
        [[own[0], *own[start : start + _LONGEST_FLOAT]] for own in group]
        for start in range(1, len(rows) + 1, _LONGEST_FLOAT)
        for group in groups
    ]
    floats = (_float(part, "Continued." if at else about) for at, part in enumerate(parts))
    # LaTeX holds only a few dozen floats that it has not yet placed.
    between = "\\clearpage\n" * (len(rows) > _LONGEST_FLOAT)
    return "% Needs \\usepackage{booktabs}.\n" + between.join(floats)


def _float(columns: Sequence[Sequence[str]], about: str) -> str:
    whole = [_GAP + max(map(len, column)) for column in columns]
    layout = "".join("r" if _are_numbers(column[1:]) else "l" for column in columns)
    start, end = "", "\\\\"
    if sum(whole) > 0.7 * _PAGE:
        least = [_needed([column]) for column in columns]
        wanted = [max(most - need, 0.01) ** 0.5 for most, need in zip(whole, least, strict=True)]
        spare = max(_PAGE - sum(least), 0) / sum(wanted)
        widths = [need + spare * more for need, more in zip(least, wanted, strict=True)]
        shares = (0.99 * width / sum(widths) for width in widths)
        layout = "".join(f"p{{\\dimexpr {share:.3f}\\linewidth-2\\tabcolsep}}" for share in shares)
        start, end = "\\raggedright ", "\\tabularnewline"  # The first takes the meaning of \\ away.
    head, *body = (
        f"{' & '.join(start + text(cell) for cell in line)} {end}\n"
        for line in zip(*columns, strict=True)
    )
    kind = "table" if sum(whole) <= _COLUMN else "table*"
    return (
        f"\\begin{{{kind}}}\n\\centering\n{caption(about)}"
        "\\smallskip\n\\footnotesize\n\\setlength{\\tabcolsep}{4pt}\n"
        f"\\begin{{tabular}}{{{layout}}}\n\\toprule\n{head}\\midrule\n{''.join(body)}"
        f"\\bottomrule\n\\end{{tabular}}\n\\end{{{kind}}}\n"
    )


def _needed(columns: Iterable[Sequence[str]]) -> int:
    """The letters across, with each cell broken at every space."""
    words = ([word for cell in column for word in cell.split(" ")] for column in columns)
    return sum(_GAP + 1 + max(map(len, own)) for own in words)


def _are_numbers(cells: Iterable[str]) -> bool:
    return all(re.fullmatch(r"[\N{MINUS SIGN}\N{EN DASH}\d.,%e+-]*", cell) for cell in cells)

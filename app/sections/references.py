"""The works that a methods paragraph can cite."""

from collections.abc import Mapping
from typing import NamedTuple

from probescope.app import latex


class Reference(NamedTuple):
    key: str
    kind: str
    fields: Mapping[str, str]  # BibTeX's, in the order in which they are read out

    def plain(self) -> str:
        return ". ".join(self.fields.values()).replace(" and ", ", ", self._commas) + "."

    @property
    def _commas(self) -> int:
        return max(self.fields.get("author", "").count(" and ") - 1, 0)

    def bibtex(self) -> str:
        def braced(name: str, value: str) -> str:
            # BibTeX sorts by ASCII, and lowers a title's capitals unless they are in braces.
            value = latex.text(value).replace("ü", '{\\"u}').replace("ö", '{\\"o}')
            return f"{{{value}}}" if name == "title" else value

        lines = "".join(f"  {name} = {{{braced(name, v)}}},\n" for name, v in self.fields.items())
        # With no author, BibTeX needs another field to sort by.
        order = (
            "" if "author" in self.fields else f"  key = {{{self.fields['title'].split()[0]}}},\n"
        )
        return f"@{self.kind}{{{self.key},\n{lines}{order}}}\n"


def _talk(key: str, author: str, title: str, booktitle: str, year: int) -> Reference:
    fields = {"author": author, "title": title, "booktitle": booktitle, "year": str(year)}
    return Reference(key, "inproceedings", fields)


TRILEMMA = Reference(
    "savcisens2025trilemma",
    "misc",
    {
        "author": "Germans Savcisens and Tina Eliassi-Rad",
        "title": "The Trilemma of Truth in Large Language Models",
        "howpublished": "arXiv:2506.23921",
        "year": "2025",
    },
)
# Our copy of this paper names no author, venue or year.
SELF_JUDGEMENT = Reference(
    "diagnosing-correctness-probes",
    "misc",
    {
        "title": "Diagnosing Correctness Probes under Self-Judgement Confounding",
        "note": "Code and data by Yilong Lu, https://github.com/Yilong-Lu/Diagnosing_Correctness",
    },
)
# These are as the Trilemma paper cites them.
CONFORMAL = _talk(
    "johansson2017nonconformity",
    "U. Johansson and H. Linusson and T. Löfström and H. Boström",
    "Model-agnostic nonconformity functions for conformal classification",
    "International Joint Conference on Neural Networks (IJCNN)",
    2017,
)
OF_PROBES = {
    "sawmil": TRILEMMA,
    "mean_difference": _talk(
        "marks2024geometry",
        "S. Marks and M. Tegmark",
        "The geometry of truth: emergent linear structure in large language model "
        "representations of true/false datasets",
        "First Conference on Language Modeling",
        2024,
    ),
    "ttpd": _talk(
        "burger2024truth",
        "L. Bürger and F. A. Hamprecht and B. Nadler",
        "Truth is universal: robust detection of lies in LLMs",
        "Advances in Neural Information Processing Systems",
        2024,
    ),
    "ccs": _talk(
        "burns2023discovering",
        "C. Burns and H. Ye and D. Klein and J. Steinhardt",
        "Discovering latent knowledge in language models without supervision",
        "The Eleventh International Conference on Learning Representations",
        2023,
    ),
}

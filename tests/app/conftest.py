import re
import sys
from html import unescape
from html.parser import HTMLParser
from importlib.resources import files

import pytest
from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash

from probescope.app.serving import VARIABLE, Serving
from probescope.db.reader import Run

SCRIPT = str(files("probescope.app.server") / "script.py")


@pytest.fixture(scope="session")
def full(tiny_llama, tmp_path_factory):
    from dashboard_runs import full_run

    return Run(full_run(tiny_llama[0], tmp_path_factory.getbasetemp() / "full"))


class _Text(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.pieces, self.tags = [], set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.pieces.append(data)


class Page:
    """One page, run without a browser."""

    def __init__(self, title, link):
        self.app = AppTest.from_file(SCRIPT, default_timeout=120)
        # AppTest can switch only to pages that are files.
        self.app._page_hash = calc_hash(title.lower().replace(" ", "-"))
        self.app.query_params.update(link)
        self.run()

    def run(self):
        self.app.run()
        assert not self.app.exception
        html = "".join(
            element.proto.body
            for element in self.app.main.get("html")
            if not element.proto.unsafe_allow_javascript
        )
        self.notices = {}  # by tone
        for tone, text in re.findall(r'class="ps-notice ps-(\w+)"[^>]*>([^<]*)', html):
            self.notices.setdefault(tone, []).append(unescape(text))
        parsed = _Text(html)
        self.text = " ".join(" ".join(parsed.pieces).split()).replace("\N{MINUS SIGN}", "-")
        self.tags = parsed.tags

    @property
    def headings(self):
        return [heading.value for heading in self.app.subheader]

    def set(self, kind, label, value):
        (widget,) = (found for found in self.app.get(kind) if found.label == label)
        widget.set_value(value)
        self.run()


@pytest.fixture
def visit(monkeypatch):
    def open_page(path, title, mode="live", **link):
        monkeypatch.setattr(sys, "argv", ["script.py", str(path)])
        own = mode == "live"
        monkeypatch.setenv(VARIABLE, Serving(live=own, shared=not own, uploads=own).json())
        return Page(title, link)

    return open_page

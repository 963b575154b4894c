"""The dashboard in Chromium: page changes among 50 runs, a live probe, and 20 visitors at once.

    python benchmarks/dashboard.py [RUN.duckdb]

The run, by default the example, needs probes and a model that can be loaded. The folder holds hard
links to one copy of it. The browser shares the machine with the server, and its time is counted.
"""

import asyncio
import os
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable
from pathlib import Path
from statistics import median

import torch
from playwright.async_api import Browser, Page, async_playwright
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from probescope.app.launcher import dashboard
from probescope.db.reader import Run
from probescope.pipelines import EXAMPLE_RUN

RUNS, VISITORS, REPEATS = 50, 20, 3
TOUR = ["Probe quality", "Steering results", "Overview"]
TIMED = [f"The city of {city} is located in Peru." for city in ("Oslo", "Lima", "Bern", "Baku")]
CROWDED = [
    "The city of Riga is located in Latvia.",
    "The city of Paris is located in Japan.",
    "The city of Cairo is not located in Egypt.",
    "The city of Zorblat is located in Kenya.",
    "The city of Osaka is not located in Chile.",
]
DRAWN = """texts => {
    const all = selector => [...document.querySelectorAll(selector)];
    const main = document.querySelector('[data-testid=stMain]');
    return texts.every(text => main?.textContent.includes(text))
        && all('[data-testid=stApp][data-test-script-state=notRunning]').length
        && !all('[data-stale=true], [data-testid=stSkeleton]').length
        && all('[data-testid=stVegaLiteChart]').every(chart => chart.querySelector('.marks'));
}"""


class Visitor:
    def __init__(self, page: Page, polling_ms: int) -> None:
        self.polling_ms = polling_ms
        self.page, self.main, self.errors = page, page.get_by_test_id("stMain"), 0

    @classmethod
    async def arrive(cls, browser: Browser, url: str, polling_ms: int = 25) -> "Visitor":
        visitor = cls(await browser.new_page(viewport={"width": 1280, "height": 900}), polling_ms)
        visitor.page.set_default_timeout(180_000)
        await visitor.page.goto(url)
        await visitor.main.locator("h1").wait_for()
        await visitor.drawn()
        return visitor

    async def drawn(self, *texts: str) -> None:
        await self.page.wait_for_function(DRAWN, arg=texts, polling=self.polling_ms)
        self.errors += await self.page.locator("[data-testid=stException], .ps-error").count()

    async def open(self, title: str) -> None:
        links = self.page.get_by_test_id("stSidebarNav")
        await links.get_by_role("link", name=title, exact=True).dispatch_event("click")
        shown = "title => document.querySelector('h1')?.textContent == title"
        await self.page.wait_for_function(shown, arg=title, polling=self.polling_ms)
        await self.drawn()

    async def type(self, text: str) -> None:
        await self.main.get_by_role("textbox", name="Statement", exact=True).fill(text)

    async def probe(self, text: str) -> None:
        await self.main.get_by_role("button", name="Probe", exact=True).click()
        await self.drawn(f"“{text}”", "The probe's call")

    async def result(self) -> list[str]:
        return await self.main.locator(".ps-tiles, .ps-table, .ps-tokens").all_text_contents()


async def timed(action: Awaitable[None]) -> float:
    start = time.perf_counter()
    await action
    return time.perf_counter() - start


async def page_changes(visitor: Visitor, titles: list[str]) -> dict[str, float]:
    """The median of the rounds after the first."""
    rounds = [[await timed(visitor.open(title)) for title in titles] for _ in range(REPEATS + 1)]
    return dict(zip(titles, map(median, zip(*rounds[1:], strict=True)), strict=True))


async def live_probe(visitor: Visitor) -> float:
    """The first statement loads the model, and is left out."""
    await visitor.open("Live probe")
    seconds = []
    for text in TIMED:
        await visitor.type(text)
        seconds.append(await timed(visitor.probe(text)))
    return median(seconds[1:])


def forward_pass(run: Run) -> float:
    info = run.info
    logging.disable_progress_bar()
    tokenizer = AutoTokenizer.from_pretrained(info.model)
    model = AutoModelForCausalLM.from_pretrained(info.model, dtype=info.dtype)
    seconds = []
    with torch.inference_mode():
        for text in TIMED:
            start = time.perf_counter()
            model(**tokenizer(text, return_tensors="pt"))
            seconds.append(time.perf_counter() - start)
    return median(seconds[1:])


async def crowd(browser: Browser, url: str, alone: Visitor) -> tuple[list[float], int, int]:
    """Page changes' seconds, errors shown, and visitors who got what was not theirs."""
    places = ["live-probe"] * len(CROWDED) + [""] * (VISITORS - len(CROWDED))
    visitors = await asyncio.gather(
        *(
            Visitor.arrive(browser, f"{url}/{place}?run=run-{n:02}", polling_ms=500)
            for n, place in enumerate(places)
        )
    )
    live, reading = visitors[: len(CROWDED)], visitors[len(CROWDED) :]
    seconds: list[float] = []

    async def read(visitor: Visitor) -> None:
        seconds.extend([await timed(visitor.open(title)) for title in TOUR])

    async def ask(visitor: Visitor, text: str) -> list[str]:
        await visitor.type(text)
        await visitor.probe(text)
        return await visitor.result()

    results, _ = await asyncio.gather(
        asyncio.gather(*map(ask, live, CROWDED)), asyncio.gather(*map(read, reading))
    )
    mixed = 0
    for number, visitor in enumerate(reading, len(CROWDED)):
        mixed += f"run-{number:02}" not in await visitor.main.inner_text()
    for visitor in visitors:
        await visitor.page.close()
    assert len(set(map(tuple, results))) == len(CROWDED), "Equal results could hide a mix-up."
    for text, result in zip(CROWDED, results, strict=True):
        mixed += result != await ask(alone, text)
    return seconds, sum(visitor.errors for visitor in visitors), mixed


async def measure(source: Path, folder: Path, url: str) -> None:
    first = shutil.copy(source, folder / "run-00.duckdb")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        visitor = await Visitor.arrive(browser, url)
        links = visitor.page.get_by_test_id("stSidebarNav").get_by_role("link")
        titles = (await links.all_inner_texts())[::-1]
        one = await page_changes(visitor, titles)
        for number in range(1, RUNS):
            os.link(first, folder / f"run-{number:02}.duckdb")
        many = await page_changes(visitor, titles)
        print(f"| Warm page change | 1 run | {RUNS} runs | Ratio |\n|---|---|---|---|")
        for title in reversed(titles):
            ratio = many[title] / one[title]
            print(f"| {title} | {one[title]:.2f} s | {many[title]:.2f} s | {ratio:.2f} |")

        probe, page, bare = await live_probe(visitor), many["Live probe"], forward_pass(Run(source))
        print("\n| Live probe | Bare forward pass | Its page, empty | Ratio to their sum |")
        print("|---|---|---|---|")
        print(f"| {probe:.2f} s | {bare:.2f} s | {page:.2f} s | {probe / (bare + page):.2f} |")

        seconds, errors, mixed = await crowd(browser, url, visitor)
        errors += visitor.errors
        print("\n| Visitors | Live | Errors | Mixed results | Median page change | Slowest |")
        print("|---|---|---|---|---|---|")
        print(
            f"| {VISITORS} | {len(CROWDED)} | {errors} | {mixed} | {median(seconds):.1f} s "
            f"| {max(seconds):.1f} s |"
        )
        print(f"\nThe last two figures include {VISITORS} browser tabs drawing on the same cores.")
    if errors or mixed:
        sys.exit("Some visitors saw an error, or a result that was not theirs.")


def main() -> None:
    source = Path(sys.argv[1]) if len(sys.argv) > 1 else EXAMPLE_RUN
    size = source.stat().st_size / 1e6
    print(f"{source.name}: {size:.0f} MB, {Run(source).info.model}, {os.cpu_count()} cores\n")
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]
    with (
        tempfile.TemporaryDirectory() as folder,
        dashboard(Path(folder), port=port, read_only=True, live=True) as served,
    ):
        asyncio.run(measure(source, Path(folder), served.url))


if __name__ == "__main__":
    main()

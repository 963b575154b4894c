"""The dashboard's server time, as clients see it that speak Streamlit's protocol and draw nothing.

`python -m benchmarks.dashboard [RUN]` prints each stored page's time for one visitor.
"""

import asyncio
import random
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import psutil
from streamlit.proto.BackMsg_pb2 import BackMsg
from streamlit.proto.Element_pb2 import Element
from streamlit.proto.ForwardMsg_pb2 import ForwardMsg
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.results import DisagreementError, Limit
from probescope.app.launcher import Dashboard, dashboard
from probescope.pipelines import EXAMPLE_RUN

_STEERED_RUN = Path(__file__).parents[1] / "examples" / "smollm2" / "small-model.duckdb"
_THINKING_SECONDS = 1, 3
_MENU_SHARE = 0.5
_WARM_ROUNDS = 10


class Visitor:
    """One browser tab."""

    def __init__(self, stream: ClientConnection) -> None:
        self._stream, self._page, self._query = stream, "", ""
        self._poll, self._polled = ForwardMsg().auto_rerun, 0.0
        self._elements: dict[tuple[int, ...], Element] = {}
        self.stored_pages: dict[str, str] = {}

    async def open(self, page: str) -> None:
        self._page, self._query, self._elements = page, "", {}
        await self._ask()

    async def use(self, widget: str, **value: object) -> None:
        self._elements = {}
        await self._ask(widget_states={"widgets": [{"id": widget, **value}]})

    async def wait(self, until: float) -> None:
        """Meanwhile a tab asks for news of runs, as often as the page tells it to."""
        while self._poll.interval and (due := self._polled + self._poll.interval) < until:
            await asyncio.sleep(due - perf_counter())
            self._polled = due
            await self._ask(fragment_id=self._poll.fragment_id, is_auto_rerun=True)
        await asyncio.sleep(until - perf_counter())

    def shown(self, kind: str) -> list[Any]:
        return [getattr(e, kind) for _, e in sorted(self._elements.items()) if e.HasField(kind)]

    def charts(self) -> list[object]:
        return [
            (chart.spec, chart.data, *chart.datasets) for chart in self.shown("vega_lite_chart")
        ]

    def view(self) -> list[object]:
        return [self._page, self._query, *self.shown("html"), *self.charts()]

    async def _ask(self, **request: object) -> None:
        state = {"page_name": self._page, "query_string": self._query, **request}
        await self._stream.send(BackMsg(rerun_script=state).SerializeToString())
        while True:
            message = ForwardMsg.FromString(await self._stream.recv(decode=False))
            match message.WhichOneof("type"):
                case "delta":
                    self._show(tuple(message.metadata.delta_path), message.delta.new_element)
                case "page_info_changed":
                    self._query = message.page_info_changed.query_string
                case "auto_rerun":
                    self._poll, self._polled = message.auto_rerun, perf_counter()
                case "navigation":
                    self.stored_pages = {
                        page.page_name: page.url_pathname
                        for page in message.navigation.app_pages
                        if not page.url_pathname.startswith("live-")
                    }
                case "script_finished":
                    if message.script_finished != ForwardMsg.FINISHED_EARLY_FOR_RERUN:
                        return

    def _show(self, place: tuple[int, ...], element: Element) -> None:
        if element.HasField("exception") or "ps-notice ps-error" in element.html.body:
            raise DisagreementError(f"The page /{self._page}?{self._query} showed an error.")
        self._elements[place] = element


def visitors(count: int = 20, changes: int = 15, run: Path = _STEERED_RUN) -> list[Limit]:
    """The 95th percentile of the visitors' waits, on a server that has shown no stored page yet."""
    with _served(run) as served:
        tours, steered = asyncio.run(_crowd(served, count, changes))
    with _served(run) as served:
        for seed in reversed(range(count)):
            _, alone = asyncio.run(_tour(served, seed, changes, thinking=False))
            if alone != tours[seed][1]:
                raise DisagreementError(f"Visitor {seed} saw other pages in the crowd than alone.")
    waits = np.concatenate([seconds for seconds, _ in tours])
    work = f"95% of page changes, with {count} visitors while one more steers"
    agreement = (
        f"{len(waits)} views and {steered} steerings the same as alone; "
        f"median {np.median(waits):.2f} s, slowest {waits.max():.2f} s"
    )
    return [Limit(work, float(np.quantile(waits, 0.95)), "s", 2, 0.5, agreement)]


async def _crowd(
    served: Dashboard, count: int, changes: int
) -> tuple[list[tuple[list[float], list[object]]], int]:
    async with _arrive(served) as steerer:
        await steerer.open("live-steering")
        alone, steered = await _steer(steerer), 0
        crowd = asyncio.gather(*(_tour(served, seed, changes) for seed in range(count)))
        while not crowd.done():
            if await _steer(steerer) != alone:
                raise DisagreementError("Steering gave another result in the crowd than alone.")
            steered += 1
        return await crowd, steered


async def _steer(visitor: Visitor) -> list[object]:
    buttons = [b for b in visitor.shown("button") if b.label == "Steer" and not b.disabled]
    if buttons:
        await visitor.use(buttons[0].id, trigger_value=True)
    if not visitor.charts():
        raise DisagreementError("Nothing was steered. Download the run's model first.")
    return visitor.charts()


async def _tour(
    served: Dashboard, seed: int, changes: int, *, thinking: bool = True
) -> tuple[list[float], list[object]]:
    """Each change's seconds, and what it showed."""
    chance, seconds, views = random.Random(seed), [], list[object]()
    async with _arrive(served) as visitor:
        for _ in range(changes):
            # Timed from when the click is due, so that a slow poll before it counts.
            click = perf_counter() + thinking * chance.uniform(*_THINKING_SECONDS)
            await visitor.wait(click)
            menus = [menu for menu in visitor.shown("selectbox") if len(menu.options) > 1]
            if menus and chance.random() < _MENU_SHARE:
                menu = chance.choice(menus)
                await visitor.use(menu.id, string_value=chance.choice(menu.options))
            else:
                await visitor.open(chance.choice([*visitor.stored_pages.values()] or [""]))
            seconds.append(perf_counter() - click)
            views.append(visitor.view())
    return seconds, views


async def print_pages(served: Dashboard) -> None:
    """A page is cold the first time that the server shows it."""
    server = psutil.Process(served.process.pid)

    async def timed(page: str, times: int) -> str:
        wall, cpu = perf_counter(), sum(server.cpu_times()[:2])
        for _ in range(times):
            await visitor.open(page)
        spent = perf_counter() - wall, sum(server.cpu_times()[:2]) - cpu
        return " | ".join(f"{1000 * seconds / times:.0f}" for seconds in spent)

    print("| Page | Cold, ms | Its CPU | Warm, ms | Its CPU |\n|---|---:|---:|---:|---:|")
    async with _arrive(served) as visitor:
        await visitor.open("live-probe")  # which imports the dashboard, and lists its pages
        for title, page in visitor.stored_pages.items():
            print(f"| {title} | {await timed(page, 1)} | {await timed(page, _WARM_ROUNDS)} |")


@contextmanager
def _served(run: Path) -> Iterator[Dashboard]:
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]
    with dashboard(run, port=port, read_only=True, live=True) as served:
        yield served


@asynccontextmanager
async def _arrive(served: Dashboard) -> AsyncIterator[Visitor]:
    address = f"{served.url.replace('http', 'ws', 1)}/_stcore/stream"
    async with connect(address, max_size=None, ping_interval=None, proxy=None) as stream:
        yield Visitor(stream)


if __name__ == "__main__":
    with _served(Path(sys.argv[1]) if sys.argv[1:] else EXAMPLE_RUN) as one:
        asyncio.run(print_pages(one))

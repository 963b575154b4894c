"""A visitor to the dashboard, in Chromium."""

import shutil

from playwright.sync_api import expect

PATIENCE_MS = 120_000
_IDLE = "[data-testid=stApp][data-test-script-state=notRunning]"


def launch(playwright):
    return playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
    )


class Visit:
    """Keeps, and blocks, every request that is not for the dashboard itself."""

    def __init__(self, page, url):
        self.page, self.url = page, url
        self.main = page.get_by_test_id("stMain")
        self.outside_requests, self.script_errors = [], []
        page.set_default_timeout(PATIENCE_MS)
        page.route(lambda address: not address.startswith(f"{url}/"), self._block)
        page.on("pageerror", lambda error: self.script_errors.append(str(error)))

    def open(self, title):
        if self.page.url.startswith(self.url):
            self.page.get_by_test_id("stSidebarNav").get_by_role("link", name=title).click()
        else:
            path = "" if title == "Overview" else title.lower().replace(" ", "-")
            self.page.goto(f"{self.url}/{path}")
        expect(self.main.locator("h1")).to_have_text(title, timeout=PATIENCE_MS)
        self.settle()

    def follow(self, link):
        self.page.goto(f"{self.url}/{link}")

    def link(self, *parts):
        """The address, once it holds all these parts."""
        for part in parts:
            holds = "part => decodeURIComponent(location.href).includes(part)"
            self.page.wait_for_function(holds, arg=part)
        self.settle()
        return self.page.url.removeprefix(f"{self.url}/")

    def download(self, button):
        with self.page.expect_download() as started:
            button.click()
        return started.value

    def sees(self, *texts):
        for text in texts:
            expect(self.main).to_contain_text(text, timeout=PATIENCE_MS)
        self.settle()

    def choose(self, label, option):
        self.page.get_by_role("combobox", name=label).first.click()
        self.page.get_by_role("option", name=option).first.click()

    def press(self, name):
        self.main.get_by_text(name, exact=True).last.click()

    def centre(self, element):
        """Once its fold has opened. A menu or a toolbar of something that moves is left behind."""
        element.wait_for()
        still = """element => {
            element.scrollIntoView({block: "center"});
            const top = element.getBoundingClientRect().top;
            const moved = () => element.getBoundingClientRect().top !== top;
            const opening = () => element.closest("details")?.getAnimations().length;
            return new Promise(done => setTimeout(() => done(!moved() && !opening()), 300));
        }"""
        assert any(element.evaluate(still) for _ in range(100))
        return element

    def slide(self, key):
        self.main.get_by_role("slider").last.press(key)

    def marks(self, *words):
        """Waits for a chart to draw a mark whose description has all these words."""
        selector = "".join(f'[aria-label*="{word}"]' for word in words)
        found = self.main.locator(f"svg [role=graphics-symbol]{selector}")
        found.first.wait_for(state="attached")
        return found.last

    def click_mark(self, *words):
        """Where the mark is. A curve's points lie under the areas that are nearest to each."""
        self.marks(*words).click(force=True)

    def settle(self):
        self.page.wait_for_selector(_IDLE)
        assert self.page.get_by_test_id("stException").count() == 0

    def _block(self, route):
        self.outside_requests.append(route.request.url)
        route.abort()

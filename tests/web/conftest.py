"""A real browser, the page as a process of its own, and the page in this process."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from html.parser import HTMLParser

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from starlette.testclient import TestClient

from langgraph_validated_saver.views.app import App
from langgraph_validated_saver.web import server
from tests.support.project import project  # noqa: F401


class Browser(webdriver.Chrome):
    def find(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def find_all(self, selector):
        return self.find_elements(By.CSS_SELECTOR, selector)

    def text(self, selector="main"):
        return self.find(selector).text

    def labelled(self, words):
        """The first link, button, label or summary that can be seen and has these words."""
        found = self.find_all("a, button, label, summary")
        return next(one for one in found if words in one.text)

    def follow(self, words):
        with self.next_page():
            self.labelled(words).click()

    @contextmanager
    def next_page(self):
        """Wait for the page that the block leads to, and past any that shows progress."""
        self.execute_script("window.left = true")
        yield
        is_there = (
            "return !window.left && document.readyState == 'complete'"
            " && !document.querySelector('meta[http-equiv=refresh]')"
        )
        WebDriverWait(self, 120, 0.05).until(lambda _: self.execute_script(is_there))

    def emulate(self, width=1200, scheme="light"):
        size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": width < 500}
        self.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})


def start_browser(profile):
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not binary or not driver:
        pytest.skip("Chromium is not installed: put chromium and chromedriver on PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    quiet = "gpu", "quic", "background-networking", "component-update", "sync", "dev-shm-usage"
    flags = ["headless", "no-first-run", "window-size=1200,900", *(f"disable-{x}" for x in quiet)]
    flags += [f"user-data-dir={profile}"]
    flags += ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    for flag in flags:
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return Browser(options, webdriver.ChromeService(driver))


@pytest.fixture(scope="package")
def chromium(tmp_path_factory):
    with start_browser(tmp_path_factory.mktemp("profile")) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.emulate()
    chromium.get_log("browser")  # Forgets what earlier tests left there.
    return chromium


@contextmanager
def serving(*command, cwd=None):
    """Run a command that serves the page, and give the address that it prints."""
    process = subprocess.Popen(
        [sys.executable, "-B", "-m", *map(str, command)],
        cwd=cwd,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    with process:
        try:
            yield next(line.strip() for line in process.stdout if line.startswith("http://"))
        finally:
            os.killpg(process.pid, signal.SIGINT)  # As Ctrl-C does.
    assert process.returncode == 0


class Forms(HTMLParser):
    """The address of each form and link of a page."""

    def __init__(self, page):
        super().__init__()
        self.addresses = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.addresses += [value for name, value in attributes if name in ("action", "href")]


class Visitor:
    """Uses the page without a browser."""

    def __init__(self, site, client):
        self.site, self.client = site, client

    def get(self, path, status=200, /, **query):
        response = self.client.get(self.site.url(path, **query))
        assert response.status_code == status, response.text.partition("<main")[2]
        return response.text

    def open_question(self, thread_id="t"):
        (question,) = self.site.app.saver.questions(thread_id)
        return self.get("/question", thread=thread_id, id=question.id)

    def submit(self, page, action, filled=None, status=200):
        """Send the page's first form whose address holds `action`."""
        address = next(one for one in Forms(page).addresses if action in one)
        response = self.client.post(address, data=filled)
        assert response.status_code == status, response.text.partition("<main")[2]
        return response.text


@pytest.fixture
def visit(monkeypatch):
    """Opens the page on a graph, or on a saver alone."""
    monkeypatch.setattr(server, "PATIENCE_SECONDS", 120)
    with ExitStack() as stack:

        def visit(graph=None, saver=None, **options):
            app = App(saver or graph.checkpointer, graph, user="tester", **options)
            site = server.Site(app, "shop:graph")
            client = TestClient(site.asgi(), "http://127.0.0.1:8000")
            return Visitor(site, stack.enter_context(client))

        yield visit

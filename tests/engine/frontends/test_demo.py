"""The demo page, in a browser."""

import http.client
import re
import shutil
from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.wire import start

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
def test_the_demo_in_a_browser():
    with ExitStack() as stack:
        url = re.search(r"http\S+", start(stack, "demo", "--port", 0).stdout.readline().decode())[0]
        flags = ["--disable-background-networking", "--disable-component-update"]
        browser = stack.enter_context(sync_playwright()).chromium.launch(
            executable_path=CHROMIUM, args=flags
        )
        page, problems = browser.new_page(), []
        page.on("pageerror", problems.append)
        page.goto(url)
        expect.set_options(timeout=60_000)
        line, first = page.locator("#text"), page.locator("#suggestions span").first
        line.press_sequentially("😀 see you tomo")
        expect(first).to_have_text("tomorrow")
        weights = page.locator("#weights").inner_text()
        line.press("Tab")
        expect(line).to_have_value("😀 see you tomorrow ")
        expect(page.locator("#line rt")).to_have_text([re.compile(r"new|\d+\.\d")] * 4)
        line.press_sequentially("<b>Zorblat</b>")
        line.press("Enter")
        expect(page.locator("#lines p")).to_contain_text("Zorblatnew</")
        line.press_sequentially("hi zor")
        expect(first).to_have_text("Zorblat")
        expect(page.locator("#experts .bar")).to_contain_text(["kn", "fofe", "tfrbm"])
        assert page.locator("#weights").inner_text() != weights
        assert (problems, page.locator("#lines b").count()) == ([], 0)

        for headers in {"Origin": "http://other.invalid"}, {"Host": "other.invalid"}:
            with closing(http.client.HTTPConnection(url.split("/")[2])) as connection:
                connection.request("POST", "/typed", "zor", headers)
                assert connection.getresponse().status == 404

"""The served page in a real browser, through a deploy between the question and the answer."""

import subprocess
import sys

import pytest
from selenium.webdriver import ActionChains, Keys

from examples.acme.local_ca import Ledger
from tests.docs.pages import ROOT, blocks_of
from tests.web.conftest import serving

AGENT = blocks_of(ROOT / "docs/agent-approvals.md")[0].text
COMMAND = "langgraph_validated_saver"
pytestmark = pytest.mark.slow


def assert_fits_a_phone(browser):
    browser.emulate(width=375)
    assert browser.execute_script("return document.documentElement.scrollWidth") <= 375
    browser.emulate()


def test_an_agents_call_is_reviewed_through_a_deploy(browser, project):
    project.write("shop.py", AGENT + "graph = agent\n")
    agent = project.load().graph
    for name in ("declined", "order-7"):
        agent.invoke({"messages": ["The lamp arrived broken."]}, project.config(name))

    with serving(COMMAND, "serve", "shop:agent", "--by", "desk") as address:
        browser.get(address)
        assert_fits_a_phone(browser)
        browser.follow("declined")
        browser.labelled("Reject").click()
        browser.find("[name=call0-reason]").send_keys("Out of warranty.")
        browser.follow("Send")
        assert "Your answer was applied" in browser.text()

        browser.follow("Back to the inbox")
        browser.follow("refund(order=7, amount=80)")
        assert_fits_a_phone(browser)
        project.edit("at most 80", "at most 5")
        project.run("rerun", "shop:agent", "order-7", "--yes")
        browser.labelled("Approve").click()
        browser.follow("Send")

        assert "Nothing was applied" in browser.text()
        assert '"amount": 80' in browser.text("del") and '"amount": 5' in browser.text("ins")
        assert "Refund at most 5" in browser.text("#changes")
        assert browser.text(".question dl").split() == ["order", "7", "amount", "5"]

    with serving(COMMAND, "serve", "shop:agent", "--by", "desk") as address:
        browser.get(address)
        browser.follow("refund(order=7, amount=5)")
        browser.labelled("Edit").click()
        browser.find("[name=call0-argument1]").send_keys(Keys.BACKSPACE, "4")
        browser.follow("Send")
        browser.follow("order-7")

        assert "Refunded 4 on order 7." in browser.text(".conversation")
        assert "desk" in browser.text("#answers")
        assert "calls refund" in browser.text("#timeline")
        assert_fits_a_phone(browser)
        assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    replies = [one.text for one in agent.get_state(project.config("declined")).values["messages"]]
    assert "Out of warranty." in replies[-1] and "Refunded" not in str(replies)


def test_the_demos_inbox_repairs_corrects_and_approves_by_keyboard(browser, tmp_path):
    with serving("examples.acme.inbox", tmp_path, "--no-open", cwd=ROOT) as address:
        browser.get(address)
        assert len(browser.find_all(".rows li")) == 3
        light = browser.find("body").value_of_css_property("background-color")
        browser.emulate(scheme="dark")
        assert browser.find("body").value_of_css_property("background-color") != light

        browser.follow("storefront")
        assert "within 7 days" in browser.text("del") and "within 14 days" in browser.text("ins")
        browser.follow("Continue")
        assert "was not applied" in browser.text("[role=alert]")
        assert Ledger(tmp_path / "local-ca").records() == []

        browser.follow("Stale")
        assert "2 threads: renewal_planner changed" in browser.text()
        assert_fits_a_phone(browser)
        browser.follow("Repair 2 threads")
        browser.follow("Check again")
        assert "Nothing is stale" in browser.text()

        browser.follow("Inbox")
        browser.follow("storefront")
        browser.find("[aria-label='Correct pending_renewals']").click()
        browser.find("details[open] textarea").clear()
        browser.find("details[open] textarea").send_keys('["shop.example"]')
        browser.follow("Save")
        assert "The state was corrected" in browser.text()
        for _ in range(10):
            if browser.switch_to.active_element.text != "Continue":
                ActionChains(browser).send_keys(Keys.TAB).perform()
        with browser.next_page():
            ActionChains(browser).send_keys(Keys.ENTER).perform()
        browser.follow("storefront")

        assert "Renewed: shop.example. Failed: none." in browser.text()
        assert "Passed the breakpoint" in browser.text("#answers")
        assert len(Ledger(tmp_path / "local-ca").records()) == 1


def test_the_page_names_the_extra_that_it_needs(project):
    project.pause("t")
    code = (
        "import sys; sys.modules['uvicorn'] = None; import langgraph_validated_saver.cli.app as a"
    )
    command = [sys.executable, "-c", f"{code}; a.main()", "serve", "shop:graph"]

    done = subprocess.run(command, capture_output=True, text=True)

    assert done.returncode == 2 and "langgraph-validated-saver[web]" in done.stderr

"""The code in the README and the docs runs, and their links lead somewhere."""

import re

import pytest

from tests.docs.pages import PAGES, POSTGRES_URL, ROOT, RUNNABLE, blocks_of, prose_of, run_page
from tests.support.forked import exit_code_of

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def slow_if_it_runs_many_commands(page):
    commands = page.read_text("utf-8").count("\n$ ")
    return pytest.param(page, id=page.stem, marks=[pytest.mark.slow] if commands > 5 else [])


@pytest.mark.parametrize("page", list(map(slow_if_it_runs_many_commands, PAGES)))
def test_its_code_runs_and_prints_what_it_says(page, tmp_path, request):
    code = "".join(block.text for block in blocks_of(page) if block.kind in RUNNABLE)
    url = request.getfixturevalue("postgres_url") if POSTGRES_URL.search(code) else ""

    assert exit_code_of(run_page, page, tmp_path, url) == 0


@pytest.mark.parametrize(
    "text",
    [
        "```python\n1 / 0\n```",
        "```python\nprint(1)\n```\n\n```text output\n2\n```",
        "```python fragment\nif\n```",
        "```console\n$ false\n```",
        "```console\n$ echo one two\ntwo … one\n```",
    ],
)
def test_a_wrong_page_fails(text, tmp_path):
    (tmp_path / "page.md").write_text(text, "utf-8")

    assert exit_code_of(run_page, tmp_path / "page.md", tmp_path) == 1


def links_of(page):
    prose = re.sub(r"`[^`\n]*`", "code", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", prose) if "://" not in link]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_its_links_lead_somewhere(page):
    def leads_somewhere(link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors_of(target))

    assert [link for link in links_of(page) if not leads_somewhere(link)] == []


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links_of(PAGES[0])}

    assert set(PAGES[1:]) - linked == set()


def test_every_make_target_that_is_named_exists():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    named = set(re.findall(r"(?:^|`)make (\w+)", text, re.MULTILINE))

    assert {"demo", "test"} <= named
    assert named <= set(re.findall(r"^(\w+):", (ROOT / "Makefile").read_text(), re.MULTILINE))

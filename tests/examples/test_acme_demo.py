"""The demo and the agent's command line, as a user runs them."""

import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from examples.acme.__main__ import app
from examples.acme.demo import id_in, prepare
from langgraph_validated_saver.proof.seal import why_no_seal
from tests.docs.pages import ROOT, blocks_of, shows
from tests.support.renewals import installed_certificate


def run_demo(folder):
    command = [sys.executable, "-m", "examples.acme.demo", folder]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.slow
def test_the_demo_tells_its_story_over_the_remains_of_an_earlier_one(tmp_path, ledger):
    prepare(tmp_path)
    (tmp_path / "runs.db").write_text("left by an earlier demo")

    demo = run_demo(tmp_path)

    assert demo.returncode == 0, demo.stdout + demo.stderr
    steps = re.split(r"\n\d\. ", demo.stdout)
    _, pause, refusal, plan, repair, old_click, respelling, resume, files = steps
    assert "Paused for review. To renew: shop.example, mail.example, api.example" in pause
    assert re.search(r"(?s)StaleCheckpointError.*- urgent.*7 days.*\+ urgent.*14 days", refusal)
    assert shows(refusal, next(b.text for b in blocks_of(ROOT / "README.md") if b.kind == "text"))
    assert re.search(r"reuse +certificate_scanner.*\n +run +renewal_planner", plan)
    assert re.findall(r"  (ran|reused) (\w+)", repair) == [
        ("reused", "certificate_scanner"),
        ("ran", "renewal_planner"),
    ]
    assert "Paused for review. To renew: api.example, shop.example, mail.example" in repair
    assert id_in(pause) == id_in(refusal) != id_in(repair) == id_in(resume)
    assert f"approve {id_in(pause)}\nStaleAnswerError" in old_click and "  ran " not in old_click
    assert "0 stale, 1 fresh" in respelling
    assert ("no seal" if why_no_seal() else "1 stale thread: 1 proven the same") in resume
    assert "Renewed: api.example, shop.example, mail.example. Failed: none." in resume
    assert re.findall(r"(\d+) days left", files) == ["89", "89", "89", "80"]
    assert len(ledger.records()) == 3


def test_the_demo_does_not_empty_a_folder_of_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")

    assert run_demo(tmp_path).returncode == 2
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def agent(folder, *arguments):
    return CliRunner().invoke(app, ["--folder", str(folder), *arguments])


def test_names_after_a_comma_share_a_certificate(tmp_path, ledger):
    assert agent(tmp_path, "start", "a.example,www.a.example").exit_code == 0
    assert agent(tmp_path, "resume").exit_code == 0

    installed_certificate(tmp_path, ["a.example", "www.a.example"], ledger.root())


def test_a_failed_renewal_is_a_failed_command(tmp_path):
    (tmp_path / "webroot").write_text("a file where a folder should be")
    agent(tmp_path, "start", "a.example")

    result = agent(tmp_path, "resume")

    assert result.exit_code == 1
    assert "Failed: a.example." in result.output


def test_mistakes_get_a_message(tmp_path):
    assert "Run `start` first" in agent(tmp_path, "resume").output
    assert "not the id" in agent(tmp_path, "approve", "yes").output
    assert "not a host name" in agent(tmp_path, "start", "no_such/name").output

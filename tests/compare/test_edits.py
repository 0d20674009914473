"""Every edit in edits/*.toml gets the verdict that it is labelled with."""

import os

import pytest

from tests.compare.edits.play import load_cases, play
from tests.support.first_release import source_folder

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="Each program runs in a fork."),
    pytest.mark.slow,
    pytest.mark.timeout(1200),
]


def listing(problems):
    return "\n".join(f"{name}: {problem}" for name, problem in problems.items() if problem)


def test_each_edit_gets_its_verdict(tmp_path):
    """One test, so that the programs are played once however tests are shared out."""
    problems = play(tmp_path)

    assert len(problems) > 700
    known = {case.id for case in load_cases() if case.refused_because}
    assert not listing({name: problems[name] for name in problems.keys() - known})
    assert all(problems[name].startswith("refused") for name in known)


def test_threads_that_the_first_release_paused_stay_guarded(tmp_path):
    """No unedited thread is refused, no meaningful edit passes, and most harmless ones do."""
    problems = play(tmp_path, paused_by=source_folder())

    harmless = {case.id for case in load_cases() if not case.stale and case.before != case.after}
    assert not listing({name: problems[name] for name in problems.keys() - harmless})
    assert sum(not problems[name] for name in harmless) >= 0.75 * len(harmless)

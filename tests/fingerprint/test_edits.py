"""Every edit in edits/*.toml gets the verdict that it is labelled with."""

import os

import pytest

from tests.fingerprint.edits.play import load_cases, play

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="Each program runs in a fork.")

CASES = load_cases()


@pytest.mark.parametrize("group", sorted({case.id.partition(".")[0] for case in CASES}))
def test_meaningful_edits_are_refused_and_harmless_ones_resume(group, tmp_path):
    problems = play(tmp_path, rf"^{group}\.")

    assert len(problems) > 30
    assert not "\n".join(f"{name}: {problem}" for name, problem in problems.items() if problem)

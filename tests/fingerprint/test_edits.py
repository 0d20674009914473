"""Every edit in edits/*.toml gets the verdict that it is labelled with."""

import json
import os

import pytest

from tests.fingerprint.edits.play import GOLDEN, digests_in, play

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="Each program runs in a fork.")


@pytest.mark.timeout(1200)
def test_each_edit_gets_its_verdict_and_each_program_its_released_fingerprint(tmp_path):
    """One test, so that the programs are played once however tests are shared out."""
    problems = play(tmp_path)

    assert len(problems) > 700
    assert not "\n".join(f"{name}: {problem}" for name, problem in problems.items() if problem)
    # If this fails, an upgrade would make users' threads stale. Undo it, or raise ALGORITHM.
    assert digests_in(tmp_path) == json.loads(GOLDEN.read_text())

import sys
import textwrap
from functools import partial

import pytest

from tests.compare import programs


@pytest.fixture
def load(tmp_path):
    yield partial(programs.load, tmp_path)
    for name in [name for name in sys.modules if name.startswith("compared_")]:
        del sys.modules[name]


@pytest.fixture
def edited(load):
    """What differs for the `node` of a program when one text in it is replaced by another."""

    def differences(source, old, new, **options):
        source = textwrap.dedent(source)
        assert old in source
        before, after = load(source), load(source.replace(old, new))
        return programs.differences(before.node, after.node, **options)

    return differences

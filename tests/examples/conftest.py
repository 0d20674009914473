from collections.abc import Callable
from functools import partial
from pathlib import Path

import pytest

from examples.acme import AgentState, initial_state
from examples.acme.local_ca import Ledger


@pytest.fixture
def make_state(tmp_path: Path) -> Callable[..., AgentState]:
    """`initial_state`, with every file in the test's own folder."""
    return partial(
        initial_state,
        cert_store_path=tmp_path / "certs",
        account_key_path=tmp_path / "account.key",
        webroot_path=tmp_path / "webroot",
    )


@pytest.fixture
def ledger(tmp_path: Path) -> Ledger:
    """The local CA that runs from `make_state` use."""
    return Ledger(tmp_path / "local-ca")

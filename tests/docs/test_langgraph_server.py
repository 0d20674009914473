"""The guide to LangGraph's own server, on that server. `.ci/versions server` installs it."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from tests.docs.pages import ROOT, blocks_of

pytest.importorskip("langgraph_api")
BLOCKS = {block.kind: block.text for block in blocks_of(ROOT / "docs/langgraph-server.md")}
ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    "PYTHONDONTWRITEBYTECODE": "1",
    # With these the server contacts nothing.
    "LANGGRAPH_NO_VERSION_CHECK": "1",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGSMITH_TRACING": "false",
}


@contextmanager
def server(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    command = ["langgraph", "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with subprocess.Popen(command, cwd=folder, env=ENVIRONMENT) as process:
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    httpx.get(f"{url}/ok")
                    break
                time.sleep(0.2)
            yield get_sync_client(url=url, api_key=None)
        finally:
            process.send_signal(signal.SIGINT)


def test_a_thread_is_refused_repaired_and_approved_across_a_deploy(tmp_path, capfd):
    guide = {}
    exec(BLOCKS["python fragment"], guide)
    (tmp_path / "langgraph.json").write_text(BLOCKS["json"])
    (tmp_path / "claims.py").write_text(BLOCKS["python"])
    with server(tmp_path) as client:
        thread_id, old = guide["ask"](client)
    (tmp_path / "claims.py").write_text(BLOCKS["python"].replace("0.8", "0.5"))

    with server(tmp_path) as client:
        with pytest.raises(Exception, match="StaleCheckpointError"):
            guide["approve"](client, thread_id, old)
        subprocess.run(BLOCKS["sh"], shell=True, cwd=tmp_path, env=ENVIRONMENT, check=True)
        with pytest.raises(Exception, match="StaleAnswerError"):
            guide["approve"](client, thread_id, old)
        result = guide["approve"](client, thread_id, guide["open_question"](client, thread_id))

    assert result == {"price": 100, "refund": 50, "approved": True}
    assert "REFUND_RATE: 0.8 -> 0.5" in "".join(capfd.readouterr())

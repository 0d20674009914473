"""The fault tests prove nothing unless these parts really do what they say."""

import psycopg
import pytest

from tests.support.postgres import with_port
from tests.support.processes import ROOT, start_python


def test_pgbouncer_moves_a_client_between_server_connections(pgbouncer_url):
    def backend(connection):
        return connection.execute("SELECT pg_backend_pid()").fetchone()

    with psycopg.connect(pgbouncer_url) as one, psycopg.connect(pgbouncer_url) as other:
        held = {backend(one), backend(other)}
        one.commit()
        other.commit()
        one.autocommit = True
        assert len(held) == 2
        assert {backend(one) for _ in range(4)} >= held


@pytest.mark.parametrize(("lost", "rows"), [("request", 0), ("reply", 1)])
def test_the_proxy_loses_a_request_or_only_its_reply(postgres_url, proxy, lost, rows):
    url = with_port(postgres_url, proxy.port)
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE t (n int)")
        proxy.cut_at(1, lost)
        with pytest.raises(psycopg.OperationalError):
            connection.execute("INSERT INTO t VALUES (1)")
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT count(*) FROM t").fetchone() == (rows,)


def test_a_restart_drops_clients(postgres_server, postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        postgres_server.restart(crash=True)
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")


@pytest.mark.parametrize("body", ["def test_it(): pytest.skip()", "pytest.importorskip('absent')"])
def test_a_skip_fails_when_none_is_allowed(tmp_path, body):
    (tmp_path / "conftest.py").write_text((ROOT / "tests/conftest.py").read_text())
    (tmp_path / "test_it.py").write_text(f"import pytest\n{body}\n")
    env = {"VALIDATED_SAVER_NO_SKIP": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    with start_python("import pytest; exit(pytest.main())", cwd=tmp_path, env=env) as process:
        assert "allows no skip" in process.communicate()[0]
        assert process.returncode in (pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.INTERRUPTED)

"""An address as people type it reaches the database that they meant, or is refused by its cause."""

import os
import traceback
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from langgraph_validated_saver import ValidatedSaver
from langgraph_validated_saver.errors import StorageError, UsageError
from langgraph_validated_saver.storage import address
from langgraph_validated_saver.storage.postgres.address import postgres_address
from tests.faults import raw
from tests.faults.graphs import put, values_of


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "runs.db",
        " runs.db\r\n",
        '"runs.db"',
        "\ufeffruns.db",
        "sqlite:///runs.db",
        "SQLITE:///./runs.db",
        "sqlite:///{folder}/runs.db",
        "sqlite+aiosqlite:///runs.db",
        "sqlite:///runs.db?check_same_thread=False&timeout=5",
        "sqlite:///file:runs.db?mode=rwc&uri=true",
        "file:runs.db?cache=shared",
        "file://{folder}/runs%2Edb",
        "file://localhost{folder}/runs.db",
    ],
)
def test_forms_of_one_sqlite_file(text, tmp_path):
    with ValidatedSaver(text.format(folder=tmp_path)) as saver:
        put(saver, "t", {"n": 1})
    assert os.listdir() == ["runs.db"]


@pytest.mark.parametrize(
    "name",
    ["env=prod.db", "my runs.db", "100%.db", "a#b.db", "ü$.db", "me@x.db", "2030-01-01T10:30.db"],
)
def test_an_odd_file_name_is_a_file_name(name):
    with ValidatedSaver(name) as saver:
        saver.setup()
    assert os.listdir() == [name]


@pytest.mark.parametrize("text", ["sqlite://", "sqlite:///:memory:", "file:x?mode=memory"])
def test_forms_of_memory(text):
    put(ValidatedSaver(text), "t", {"n": 1})
    assert os.listdir() == []


def test_a_windows_uri_keeps_its_drive(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "name", "nt")
        found = address.sqlite_address("file:///C:/data/x.db")
    assert found.path == "C:/data/x.db"
    assert address.sqlite_address("C:\\data\\x.db").path == "C:\\data\\x.db"


@pytest.mark.parametrize("text", ["file:runs.db?mode=ro", "sqlite:///runs.db?immutable=1"])
def test_a_read_only_address_never_writes(text):
    with pytest.raises(StorageError, match="does not allow creating"):
        ValidatedSaver(text).setup()
    with ValidatedSaver("runs.db") as owner, ValidatedSaver(text) as reader:
        put(owner, "t", {"n": 1})
        assert values_of(reader) == {"n": 1}
        with pytest.raises(StorageError, match="read-only"):
            reader.delete_thread("t")
        assert values_of(owner) == {"n": 1}


def test_a_file_with_the_parameters_in_its_name_is_not_passed_over():
    Path("runs.db?check_same_thread=False").touch()
    with pytest.raises(StorageError, match="rename it"):
        ValidatedSaver("sqlite:///runs.db?check_same_thread=False").setup()
    assert not Path("runs.db").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("${DATABASE_URL}", "not expanded"),
        ("$DATABASE_URL", "not expanded"),
        ("%DATABASE_URL%", "not expanded"),
        ("{{ .Values.db }}", "not expanded"),
        ("sqlite:///$HOME/runs.db", "not expanded"),
        ("None", "is not set"),
        ("sqlite:///None", "is not set"),
        ("sqlite://runs.db", "too few slashes"),
        ("runs.db?mode=ro", "path with parameters"),
        ("sqlite:///runs.db?journal=off", "'journal'"),
        ("file:runs.db?mode=readonly", "'mode'"),
        ("file://server/share/runs.db", "no local file"),
        ("jdbc:postgresql://db/app?password=hunter2", "JDBC"),
        ("Host=db;Username=app;Password=hunter2", r"\.NET"),
        ("Driver={PostgreSQL};Server=db;Pwd=hunter2", "ODBC"),
        ("host=db;user=app;password=hunter2", "Separate key=value pairs with spaces"),
        ("host=db, password=hunter2 Port=1", "malformed"),
        ("host=db database=app password=hunter2", "'database'"),
        ("DATABASE_URL=postgresql://app:hunter2@db/app", "variable's name"),
        ("app:hunter2@db:5432/app", "no scheme"),
        ("localhost:5432/app", "no scheme"),
        ("postgresql:/app:hunter2@db/app", "two slashes"),
        (Path("postgresql://app:hunter2@db/app"), "two slashes"),
        ("'postgresql://app:hunter2@db/app", "not supported"),
        ("mongodb+srv://app:hunter2@db/app", "not supported"),
        ("postgresql://app:hunter2@db/app?connection_limit=5", "'connection_limit'"),
        ("postgresql://app@db/app?password=a&hunter2", "percent-encode"),
        ("postgresql://app@db/app&password=hunter2", "put \\? before them"),
        ("postgresql://app:a/b?hunter2=c@db/app", "percent-encode"),
    ],
)
def test_a_mistake_is_named_without_its_password(text, cause):
    with pytest.raises(UsageError, match=cause) as caught:
        ValidatedSaver(text)
    assert "hunter2" not in "".join(traceback.format_exception_only(caught.value))
    assert caught.value.__context__ is None or caught.value.__suppress_context__
    assert os.listdir() == []


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.text("@/:?&=%#; ,[]'a1", max_size=4), st.text("@/:?&=%#; ,[]'a1", max_size=4))
def test_no_unescaped_password_is_shown(before, after):
    try:
        shown = repr(ValidatedSaver(f"postgresql://app:{before}hunter2{after}@db/app"))
    except UsageError as error:
        shown = str(error)
    assert "hunter2" not in shown


def test_forms_of_one_postgres_database(postgres_url):
    parts = urlsplit(postgres_url)
    pairs = (
        f"host={parts.hostname} port={parts.port} dbname={parts.path[1:]} "
        f"user={parts.username} password='{parts.password}'"
    )
    with ValidatedSaver(postgres_url) as saver:
        put(saver, "t", {"n": 1})
    for text in [
        f"application_name=app {pairs}",
        f"connect_timeout = 5\n{pairs}\n",
        f'"{postgres_url}"\n',
        postgres_url.replace("postgresql", "Postgres+asyncpg", 1),
        f"{postgres_url}?pgbouncer=true&ssl=false",
        f"{postgres_url}?schema=public",
    ]:
        with ValidatedSaver(text) as saver:
            assert values_of(saver) == {"n": 1}
    assert os.listdir() == []


def test_ssl_and_schema_parameters_take_effect(postgres_url):
    assert (
        postgres_address("postgresql://db/a?ssl=verify-full").settings["sslmode"] == "verify-full"
    )
    with pytest.raises(StorageError, match="SSL"):  # This server has no certificate.
        ValidatedSaver(f"{postgres_url}?ssl=require").setup()
    with ValidatedSaver(f"{postgres_url}?schema=my%20agents") as saver:
        saver.setup()
    with raw.connect(postgres_url) as connection:
        assert '"my agents".vs_schema' in raw.tables(connection)
    with pytest.raises(UsageError, match="differ"):
        ValidatedSaver(f"{postgres_url}?schema=a", schema="b")

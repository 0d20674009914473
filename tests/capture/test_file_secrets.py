"""A secret in a file that a node reads counts, and is neither stored nor shown."""

import pytest

from langgraph_validated_saver import StaleCheckpointError, ValidatedSaver
from langgraph_validated_saver.capture import scrub_file
from tests.capture.programs import CONFIG, capture_of, graph_of, paused, stored
from tests.capture.test_secrets import everything_in

# `@@` is the secret. Each file also gets a `limit`, which must stay readable.
FILES = [
    ("a.yaml", "db:\n  password: @@\n  limit: 1\n"),
    ("a.yaml", "smtp_pass: two @@ # Change it every month.\nlimit: 1\n"),
    ("a.yaml", "api_keys:\n- @@\n# old\n- @@\nlimit: 1\n"),
    ("a.yaml", "secret: |\n  first\n\n  @@\nlimit: 1\n"),
    ("a.yaml", "- pass: 'it''s @@'\n  limit: 1\n"),
    ("a.yaml", "db: {password: @@, limit: 1}\n"),
    ("a.yaml", "# password: @@\nlimit: 1\n"),
    ("a.yaml", "- name: DB_PASSWORD\n  value: @@\nlimit: 1\n"),
    ("a.yaml", "DB_PASSWORD_STAGING: @@\nlimit: 1\n"),
    ("a.ini", "[a]\npasswd = @@ word\nAPI key = @@\nlimit = 1\n"),
    ("a.toml", 'token = """\n@@\n"""\nlimit = 1\n'),
    ("a.toml", '[api_keys]\nmaps = "@@"\n[other]\nlimit = 1\n'),
    ("a.json", '{"pwd":"a\\"@@","auth": ["admin", "@@"], "limit": 1}'),
    ("a.json", '{\n"credentials": {\n"a": "}",\n"b": "@@"\n},\n"limit": 1\n}'),
    ("a.json", '{"auth":null,"password":"two @@","limit":1}'),
    ("a.xml", "<c><x:password>\n@@\n</x:password><limit>1</limit></c>"),
    ("a.xml", "<c password='@@' limit='1'><add key=\"ApiKey\" value=\"@@\"/></c>"),
    ("a.xml", '<p name="password">@@</p><name>pwd</name><value>@@</value><limit>1</limit>'),
    ("a.conf", "requirepass @@\nspring.db.password=@@\nlimit 1\n"),
    ("a.csv", "password,name\n@@,limit1\n"),
    ("a.csv", "name;password\nlimit1;@@\n"),
    ("a.md", "**Password:** @@\nLog in with password: @@\nThe limit is 1.\n"),
]


@pytest.mark.parametrize("secret", ["Winter2026!", "swordfish"])
@pytest.mark.parametrize(("name", "text"), FILES)
def test_a_value_under_a_secrets_name_is_masked(name, text, secret):
    shown = scrub_file(name, text.replace("@@", secret))

    assert secret not in shown
    assert "limit" in shown


def test_a_file_that_is_one_password():
    assert scrub_file("pw.txt", "swordfish\n") == "<secret>"


@pytest.mark.parametrize("name", ["prompt.md", "prompts.yaml"])
@pytest.mark.parametrize(
    "text",
    [
        "Never ask for a password. If they forgot the password, send a link.",
        "On the matter of the password: never repeat it",
        "Password: tell them to use the reset link.",
        "To reset a password:\n  Open the settings and press Reset.",
        "Type <password> there.\npassword: {{ password }}",
        "max_tokens: 100\ntoken_limit: 4000\nauth: true\npassword_prompt: Ask for it",
    ],
)
def test_prose_and_plain_settings_stay_readable(name, text):
    assert scrub_file(name, text) == text


@pytest.mark.parametrize("unit", ["pwd:", "pwd: [", "<pwd>", 'pwd="', "\n", "[pwd]\n", "a b ", "-"])
def test_a_large_file_of_near_misses(unit):
    """A search that started over at each would run into the test's time limit."""
    assert "Winter" not in scrub_file("a.yaml", unit * (50_000 // len(unit)) + "\npwd: Winter1")


@pytest.mark.parametrize("edit", [("limit: 1", "limit: 2"), ("Winter", "Summer")])
def test_an_edit_is_refused_and_no_secret_is_kept(edit, load, tmp_path):
    settings, path = tmp_path / "config.yaml", tmp_path / "runs.db"
    settings.write_text("password: Winter2026!\nlimit: 1\n")
    node = load(f"def node(state):\n    return {{'out': len(open({str(settings)!r}).read())}}").node
    with ValidatedSaver(path) as saver:
        paused(node, saver)
        settings.write_text(settings.read_text().replace(*edit))
        graph = graph_of(node, saver)
        with pytest.raises(StaleCheckpointError) as refusal:
            graph.invoke(None, CONFIG)
        saver.accept(graph, CONFIG, reason="It is harmless.")

    said = f"{refusal.value} {refusal.value.report.to_dict()}"
    for text in (said.encode(), everything_in(path)):
        assert b"password: <secret>" in text
        assert b"2026!" not in text


@pytest.mark.parametrize(
    "program",
    [
        'LOGIN = {"user": "ann", "pass": "@@"}\ndef node(state): return {"out": str(LOGIN)}',
        'LOGIN = {"user": "ann", "pass": "@@"}\ndef node(state): return {"out": LOGIN["pass"]}',
        'def node(state): return {"out": str({"user": "ann", "pw": "@@"})}',
    ],
)
def test_a_password_under_a_short_name_in_code(program, load):
    first, second = (
        capture_of(load(program.replace("@@", secret)).node).body
        for secret in ("Winter2026", "Summer2026")
    )

    assert first != second
    assert "Winter" not in stored(first)


def test_a_files_text_that_was_read_at_import(load, tmp_path):
    def captured(secret):
        path = tmp_path / "config.yaml"
        path.write_text(f"password: {secret}\nlimit: 1\n")
        source = f"TEXT = open({str(path)!r}).read()\ndef node(state): return {{'out': TEXT}}"
        return capture_of(load(source).node).body

    first, second = captured("Winter2026!"), captured("Summer2026!")

    assert first != second
    assert "Winter" not in stored(first)
    assert "limit: 1" in stored(first)

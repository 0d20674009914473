"""Two lines of a diff that differ never look the same."""

import pytest

from langgraph_validated_saver import Change


@pytest.mark.parametrize(
    ("new", "shown"),
    [
        ("Be\xa0kind, café.", r"Be\xa0kind"),
        ("\ufeffBe kind, café.", r"\ufeffBe"),
        ("Be kind,\u200b café.", r",\u200b "),
        ("Be kind, café. ", r".\x20"),
        ("Be kind, cafe\u0301.", r"cafe\u0301"),
    ],
)
@pytest.mark.parametrize("before", ["", "A first line.\n"])
def test_what_cannot_be_seen_is_escaped(before, new, shown):
    change = Change("draft", "value", "PROMPT", f"{before}Be kind, café.", before + new)
    text = "\n".join(change.lines())
    assert shown in text and "Be kind, café." in text


def test_other_scripts_stay_readable():
    change = Change("draft", "value", "PROMPT", "请简短", "संक्षिप्त रहें")
    assert change.lines() == ["PROMPT: 请简短 -> संक्षिप्त रहें"]

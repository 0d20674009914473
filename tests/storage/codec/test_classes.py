"""Stored objects after their class was edited: the shape notices, and `misfits` decides."""

import importlib
import os
import subprocess
import sys
import textwrap

import pytest
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from langgraph_validated_saver.storage.codec import Codec, class_shape

CODEC = Codec(JsonPlusSerializer())
HEADER = """\
import enum
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Optional
from pydantic import AfterValidator, BaseModel, Field, computed_field, field_validator
"""
DATACLASS = """
@dataclass
class Thing:
    word: str
    def __post_init__(self):
        assert len(self.word) < 99
def make(): return Thing("private")
"""
ENUM = """
class Thing(enum.Enum):
    A = "private"
def make(): return Thing.A
"""
TUPLE = """
class Thing(NamedTuple):
    word: str
def make(): return Thing("private")
"""
MODEL = """
LIMIT = 99
def short(word):
    assert len(word) < 50
    return word
class Part(BaseModel):
    size: int = Field(gt=0)
    kind: Optional[Literal["a", "b"]] = "a"
class Thing(BaseModel):
    word: Annotated[str, AfterValidator(short)]
    parts: dict[str, list[Part]]
    @field_validator("word")
    @classmethod
    def fits(cls, word):
        if len(word) > LIMIT or word in {"x", "y", "z"}:
            raise ValueError(word)
        return word
def make(): return Thing(word="private", parts={"private": [Part(size=1)]})
"""
ALIASED = """
class Thing(BaseModel, extra="forbid"):
    word: str = Field(alias="Word")
    @computed_field
    def size(self) -> int: return 1
def make(): return Thing(Word="private")
"""


@pytest.fixture
def deploy(tmp_path, monkeypatch):
    """Writes and imports a version of the module `shop`, each in a folder of its own."""

    def deploy(source):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        folder.mkdir()
        (folder / "shop.py").write_text(HEADER + textwrap.dedent(source))
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("shop", None)
        return importlib.import_module("shop")

    yield deploy
    sys.modules.pop("shop", None)


@pytest.mark.parametrize(
    ("source", "old", "new", "reason"),
    [
        (DATACLASS, "word: str", "word: str\n    more: int", "missing a required argument: 'more'"),
        (DATACLASS, "< 99", "< 2", "raises AssertionError"),
        (DATACLASS, "class Thing", "class Other", "no longer has this class"),
        (ENUM, '"private"', '"public"', "no member has the stored value"),
        (TUPLE, "word: str", "term: str = ''", "unexpected keyword argument 'word'"),
        (MODEL, "    parts:", "    more: int\n    parts:", "field 'more' is required"),
        (MODEL, "gt=0", "gt=5", "field 'parts' fails validation (greater_than)"),
        (MODEL, '"a", "b"', '"b", "c"', "field 'parts' fails validation (literal_error)"),
        (MODEL, "LIMIT = 99", "LIMIT = 2", "field 'word' fails validation (value_error)"),
        (MODEL, "< 50", "< 2", "field 'word' fails validation (assertion_error)"),
        (DATACLASS, "word: str", "word: str\n    more: int = 0", None),
        (ENUM, '"private"', '"private"\n    B = "b"', None),
        (MODEL, "gt=0", "gt=-1", None),
        (ALIASED, "    word:", "    more: int = 0\n    word:", None),
    ],
    ids=lambda value: "" if value is None or "\n" in value else value,
)
def test_an_edit_changes_the_shape_and_only_a_breaking_one_is_a_misfit(
    deploy, source, old, new, reason
):
    tag, data, classes = CODEC.dumps({"key": [deploy(source).make()] * 2})
    assert classes == ("shop:Thing",)
    assert CODEC.misfits(tag, data) == []
    before = class_shape("shop:Thing")
    deploy(source.replace(old, new))
    assert class_shape("shop:Thing") != before
    if reason is None:
        assert CODEC.misfits(tag, data) == []
    else:
        [(name, said)] = CODEC.misfits(tag, data)
        assert name == "shop:Thing"
        assert reason in said
        assert "private" not in said


@pytest.mark.parametrize("source", [DATACLASS, ENUM, TUPLE, MODEL], ids=range(4))
def test_a_shape_is_the_same_in_another_process_and_place(deploy, source):
    deploy(source)
    here = class_shape("shop:Thing")
    moved = deploy("\n# Moved down.\n" + source)
    program = (
        "import shop; from langgraph_validated_saver.storage.codec import class_shape;"
        "print(class_shape('shop:Thing'))"
    )
    there = subprocess.check_output(
        [sys.executable, "-c", program], cwd=os.path.dirname(moved.__file__), text=True
    )
    assert there.strip() == here


def test_only_an_allowed_class_causes_an_import(deploy):
    tag, data, _ = CODEC.dumps(deploy(ENUM).make())
    del sys.modules["shop"]
    assert class_shape("shop:Thing") == class_shape("nowhere:Nothing")
    strict = Codec(JsonPlusSerializer(allowed_msgpack_modules=None))
    assert "allowlist" in strict.misfits(tag, data)[0][1]
    assert "shop" not in sys.modules
    assert CODEC.misfits(tag, data) == []
    assert "shop" in sys.modules

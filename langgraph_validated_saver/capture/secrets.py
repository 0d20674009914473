"""Recognise secrets by name, by shape and by their place in a URL."""

from __future__ import annotations

import re
from functools import lru_cache

from .words import word_set

MASK = "<secret>"

JSON_TYPES = word_set("array boolean integer number object string")
WRAPPERS = word_set("BasicAuth Fernet HTTPBasicAuth HTTPDigestAuth SecretBytes SecretStr")

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS = word_set(
    """apikey apikeys apitoken accesskey accesstoken authtoken authorization bearer clientsecret
    cookie cookies credential credentials creds jwt passcode passphrase passwd password
    passwords pgpassword privatekey pwd secret secretkey secrets"""
)
_KEY_OWNERS = word_set(
    """access account admin aes anon anthropic api app auth aws azure client cohere consumer
    deploy encryption fernet gemini google groq hmac jwt langchain langsmith licence license
    master mistral openai openrouter pinecone private role secret sendgrid serpapi service
    signing ssh stripe subscription supabase tavily tls twilio webhook"""
)
# A model's tokens, as in `stop_token`, are text and not credentials.
_TEXT_TOKENS = word_set(
    """begin bos cls done end eos eot first last mask max min n next num pad per sep separator
    special start stop unk"""
)
_TRAILERS = word_set("b base hash header hex new old pem prod raw str string v val value")

_VERDICTS = word_set(
    """allowed approved denied error expired failed granted invalid missing no ok passed pending
    rejected required success valid verified yes"""
)
_DATA_KEYS = word_set(
    """cache config context id index input message messages metadata object output partition primary
    project prompt result routing s sort state text"""
)
_KEY_NAME = re.compile(r"(?i)(?:.*[_-])?key")
_KEY_VALUE = re.compile(
    r"(?=.*\d)(?=.*[A-Za-z])(?:[A-Za-z\d+=]{16,}|[\w-]{0,24}[A-Za-z\d]{20,}[\w=-]*|[\da-f-]{36})"
    r"|(?i:(?:\w+-)+(?:key|secret|token)(?:-\w+)*|(?:key|secret|token)(?:-\w+)+)"
)


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether a variable, key or header of this name holds a credential.

    The last word decides: `db_password` is a secret and `password_reset_prompt` is not.
    """
    words = [word.lower() for word in _WORD.findall(name[-200:])]
    while len(words) > 1 and words[-1] in _TRAILERS:
        words.pop()
    if words[-2:] == ["key", "id"]:
        words.pop()
    if not words:
        return False
    last, previous = words[-1], words[-2] if len(words) > 1 else ""
    if last in ("key", "keys"):
        return previous in _KEY_OWNERS
    if last == "token":
        return _TEXT_TOKENS.isdisjoint(words)
    if last == "tokens":
        return previous in ("access", "api", "auth", "bearer", "refresh")
    if last in ("pass", "pw"):
        return previous in ("admin", "db", "mail", "mysql", "pg", "redis", "smtp", "user")
    return last in _ALWAYS or last == "auth" or (last == "pat" and previous in ("github", "gh"))


def is_secret(name: str, value: object) -> bool:
    """Like `is_secret_name`, with the value's help: `MAPS_KEY` can be one, and `SORT_KEY` not."""
    if is_secret_name(name):
        is_text = type(value) is str and is_prose(value)
        return type(value) is not bool and not is_text and not is_json_schema(value)
    if type(value) is not str or len(value) > 512 or not _KEY_NAME.fullmatch(name[-200:]):
        return False
    return _KEY_VALUE.fullmatch(value) is not None


@lru_cache(maxsize=4096)
def is_secret_variable(name: str) -> bool:
    """In the environment, a `…_KEY` is a credential unless it plainly names data."""
    words = [word.lower() for word in _WORD.findall(name[-200:])]
    is_key = name.isupper() and words[-1:] == ["key"] and _DATA_KEYS.isdisjoint(words[-2:])
    return is_key or is_secret_name(name)


def is_json_schema(value: object) -> bool:
    """Whether it describes an argument, which may well be called `password` or `timeout`."""
    kind = value.get("type") if type(value) is dict else None
    return type(kind) is str and kind in JSON_TYPES


def is_prose(text: str) -> bool:
    """Whether it is a verdict, or a sentence like the one a help desk files under "password"."""
    if len(text) < 16:
        return text.lower() in _VERDICTS
    return text.count(" ") >= 3 and text.rstrip()[-1:] in tuple(".?!") and "=" not in text


# Every repetition is bounded or possessive, so that time is linear in the length of the text.
_URL_USER = re.compile(
    r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}@|(://)(?:[\w.~%-]{16,512}|(?<=https://)[\w.~%-]{1,512})@"
)
_SETTING = re.compile(r"(?<![\w-])([A-Za-z][\w-]{0,63}+)=([^\s&;\"'#{}]++)")
_WEBHOOK = re.compile(
    r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot)"
    r"[\w/:-]{8,}+"
)
_SCHEME = re.compile(r"\b(Bearer|Basic) (?=[\w.~+/-]{0,64}[\d_=-])[\w.~+/=-]{8,}+")
_WHOLE_SCHEME = re.compile(r"(Bearer) [^\s{}]+")
_TOKEN = re.compile(
    r"(?<![\w-])(?:(?:sk|xai|tvly|pplx|xox[abprs]|glpat)-|(?:[sr]k_live|[sr]k_test|gh[opsur]|gsk|hf"
    r"|github_pat|lsv2|whsec|pcsk)_)(?=[\w-]{0,64}[\dA-Z])[\w-]{12,}+"
    r"|(?<![\w-])(?:A[KS]IA[A-Z\d]{16}|AIza[\w-]{30,}+|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+"
)
_QUERY_SECRETS = frozenset({"key", "sig", "signature", "appid", "x-amz-signature"})


def _mask_setting(match: re.Match[str]) -> str:
    name = match[1]
    in_query = match.string[max(match.start() - 1, 0) : match.start()] in ("?", "&")
    hidden = is_secret_name(name) or (in_query and name.lower() in _QUERY_SECRETS)
    return f"{name}={MASK}" if hidden or name == "AccountKey" else match[0]


def scrub(text: str) -> str:
    """Mask the credentials that can be recognised inside a text."""
    if len(text) < 6:
        return text
    return _scrub_long(text) if 200 < len(text) < 1_000_000 else _scrub(text)


def _scrub(text: str) -> str:
    if "://" in text:
        text = _URL_USER.sub(lambda match: f"{match[1] or match[2]}{MASK}@", text)
        text = _WEBHOOK.sub(rf"\1{MASK}", text)
    if "=" in text:
        text = _SETTING.sub(_mask_setting, text)
    if "Bearer " in text or "Basic " in text:
        text = f"Bearer {MASK}" if _WHOLE_SCHEME.fullmatch(text) else text
        text = _SCHEME.sub(rf"\1 {MASK}", text)
    return _TOKEN.sub(MASK, text)


_scrub_long = lru_cache(maxsize=512)(_scrub)

"""Recognise secrets, in two grades.

A *credential* is known by its shape, by its place in a URL, or by a secret's name together with a
random look. It is masked: it is not stored and does not count, so rotating it is no change.

A value that only has a secret's *name* may be anything, such as `PAYOUT_TOKEN = "USDC"`. It is
private: it counts, and is kept as a keyed digest.
"""

from __future__ import annotations

import re
from functools import lru_cache

from .privacy import marker, replace_markers

MASK = "<secret>"


def words(text: str) -> frozenset[str]:
    """A set of names, written compactly as one text."""
    return frozenset(text.split())


JSON_TYPES = words("array boolean integer number object string")
# Whatever is passed to one of these is a credential.
WRAPPERS = words("BasicAuth Fernet HTTPBasicAuth HTTPDigestAuth SecretBytes SecretStr")

# Letters outside ASCII make words too, so that `token_цена` does not end in "token".
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\x00-\x7f]+")
_SECRET_WORDS = words(
    """apikey apikeys apitoken accesskey accesstoken auth authtoken authorization bearer
    clientsecret cookie cookies credential credentials creds jwt passcode passphrase passwd password
    passwords pgpassword privatekey pwd secret secretkey secrets"""
)
# These words name a secret only after certain others.
_KEY_OWNERS = words(
    """access account admin aes anon anthropic api app auth aws azure client cohere consumer
    deploy encryption fernet gemini google groq hmac jwt langchain langsmith licence license
    master mistral openai openrouter pinecone private role secret sendgrid serpapi service
    signing ssh stripe subscription supabase tavily tls twilio webhook"""
)
_PASS_OWNERS = words("admin db mail mysql pg redis smtp user")
_OWNERS = {
    "key": _KEY_OWNERS,
    "keys": _KEY_OWNERS,
    "tokens": words("access api auth bearer refresh"),
    "pass": _PASS_OWNERS,
    "pw": _PASS_OWNERS,
    "pat": words("github gh"),
}
# A model's tokens, as in `stop_token`, are text and not credentials.
_TEXT_TOKENS = words(
    """begin bos cls done end eos eot first last mask max min n next num pad per sep separator
    special start stop unk"""
)
_TRAILERS = words("b base hash header hex new old pem prod raw str string v val value")
_DATA_KEYS = words(
    """cache config context id index input message messages metadata object output partition primary
    project prompt result routing s sort state text"""
)
_STRONG_HINTS = words("api hash passphrase passwd password pepper secret")
# The ids of a service's objects begin with their type. They are random, but grant nothing.
_OBJECT_IDS = tuple(
    f"{kind}_" for kind in words("acct asst coupon cus plan pmpt price prod promo sku sub txr vs")
)
_UNLIKE_A_LABEL = re.compile(r"(?![a-z_]+$|[A-Z_]+$|[A-Z][a-z]+$)[!-~]{4,}")
_LOOKS_RANDOM = re.compile(
    r"(?!0x)(?=.*\d)(?=.*[A-Za-z])"
    r"(?:[A-Za-z\d+=]{16,}|[\w-]{0,24}[A-Za-z\d+/]{20,}[\w=-]*|[\da-f-]{36})"
    r"|(?i:(?:\w+-)+(?:key|secret|token)(?:-\w+)*|(?:key|secret|token|sk)(?:-\w+)+)",
    re.ASCII,
)


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name[-200:])]


def _ends_in_secret(parts: list[str]) -> bool:
    """Whether a name's last word, with the one before it, names a secret."""
    last = parts[-1]
    if last in _OWNERS:
        return len(parts) > 1 and parts[-2] in _OWNERS[last]
    if last == "token":
        return _TEXT_TOKENS.isdisjoint(parts)
    return last in _SECRET_WORDS


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    """Whether the name is that of a credential, going by its last word.

    `db_password` is, and `password_reset_prompt` is not.
    """
    if name in ("PWD", "OLDPWD"):  # The shell's working folder.
        return False
    parts = _words_of(name)
    while len(parts) > 1 and parts[-1] in _TRAILERS:
        parts.pop()
    if parts[-2:] == ["key", "id"]:
        parts.pop()
    return bool(parts) and _ends_in_secret(parts)


@lru_cache(maxsize=4096)
def hints_at_secret(name: str) -> bool:
    """Whether any word of the name is a secret's, as in `API_KEY_WEATHER` or `MAPS_KEY`."""
    if name in ("PWD", "OLDPWD"):
        return False
    parts = _words_of(name)
    if parts[-1:] == ["key"] and len(parts) > 1 and parts[-2] not in _DATA_KEYS:
        return True
    if "pepper" in parts or "salt" in parts:
        return True
    if "token" in parts and not _TEXT_TOKENS.isdisjoint(parts):
        return is_secret_name(name)
    return any(_ends_in_secret(parts[:end]) for end in range(1, len(parts) + 1))


def is_secret_variable(name: str) -> bool:
    """Whether an environment variable has a secret's name. There, most `…_KEY`s do."""
    if name.isupper() and name.endswith("_KEY"):
        return hints_at_secret(name)
    return is_secret_name(name)


def looks_random(text: str) -> bool:
    """Whether the text looks like a generated key, with or without a word such as "Token" first."""
    if len(text) > 4096 or text.count(" ") > 1 or text.startswith(_OBJECT_IDS):
        return False
    return _LOOKS_RANDOM.fullmatch(text.rpartition(" ")[2]) is not None


def is_prose(text: str) -> bool:
    """Whether it is a sentence, like the one that a help desk files under "password".

    A sentence that is not recognised still counts. It is only not shown.
    """
    if "=" in text or len(text) < 8:
        return False
    is_spaced = text.count(" ") >= 3
    return (is_spaced and text.rstrip()[-1:] in ".?!।") or text[-1] in "。！？"  # noqa: RUF001


def is_private_under(name: str, text: str) -> bool:
    """Whether a text of this name may be a secret."""
    if is_secret_name(name):
        return not is_prose(text)
    if is_key_under(name, text):
        return True
    if name.lower() in ("pass", "pw"):  # Also a verdict, as in `{"pass": "publish"}`.
        return _UNLIKE_A_LABEL.fullmatch(text) is not None
    if " " in text or not hints_at_secret(name):
        return False
    # `DRAFT_KEY = "draft"` is plain. `DB_PASSWORD_STAGING = "swordfish"` is not.
    return not text.isidentifier() or not _STRONG_HINTS.isdisjoint(_words_of(name))


def is_key_under(name: str, text: str) -> bool:
    """Whether the text looks like a generated key, and its name allows that."""
    return (hints_at_secret(name) or name.lower() == "key") and looks_random(text)


def is_json_schema(value: object) -> bool:
    """Whether it describes an argument, which may well be called `password` or `timeout`."""
    if type(value) is not dict:
        return False
    kind = value.get("type")
    return type(kind) is str and kind in JSON_TYPES


def conceal(text: str) -> str:
    """What stands in code or in a table for a text that may be a secret."""
    if looks_random(text):
        return MASK
    return marker(scrub(text))


# Every repetition is bounded or possessive, so that time is linear in the length of the text.
# A secret is ASCII: what follows it in another script, with no space between, is the user's text.
_URL_USER = re.compile(
    r"(://[^\s/:@]{0,256}:)[^\s/]{1,512}@|(://)(?:[\w.~%-]{16,512}|(?<=https://)[\w.~%-]{1,512})@"
)
_SETTING = re.compile(
    r"(?<![\w-])([A-Za-z][\w-]{0,63}+)="
    r"""('[^'\n]{1,256}+'|"[^"\n]{1,256}+"|\{[^{}\n]{1,256}+\}(?=;)|[^\s&;"'#{}\x80-\U0010ffff]++)""",
    re.ASCII,
)
_JSON_ENTRY = re.compile(r'"([A-Za-z][\w-]{0,63}+)": ?"([!#-~]{8,4096}+)"', re.ASCII)
_OPTION = re.compile(r"(?<![\w-])--([a-z][\w-]{0,63}+) ([!-~]{8,512}+)", re.ASCII)
_WEBHOOK = re.compile(
    r"(hooks\.slack\.com/services/|discord(?:app)?\.com/api/webhooks/|api\.telegram\.org/bot"
    r"|webhook\.office\.com/webhookb2/)[\w/:@-]{8,}+",
    re.ASCII,
)
_SCHEME = re.compile(r"\b(Bearer|Basic) (?=[\w.~+/-]{0,64}[\d_=-])[\w.~+/=-]{8,}+", re.ASCII)
_WHOLE_SCHEME = re.compile(r"Bearer [!-z|~]+")
_TOKEN = re.compile(
    r"(?<![\w-])(?:(?:sk|xai|tvly|pplx|xox[abprs]|glpat)-|(?:[sr]k_live|[sr]k_test|gh[opsur]|gsk|hf"
    r"|github_pat|lsv2|whsec|pcsk)_)(?=[\w-]{0,64}[\dA-Z])[\w-]{12,}+"
    r"|(?<![\w-])(?:A[KS]IA[A-Z\d]{16}|AIza[\w-]{30,}+|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+)"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[^-]*+",
    re.ASCII,
)
_QUERY_SECRETS = frozenset({"key", "sig", "signature", "appid", "x-amz-signature"})
_PASSWORD_SETTINGS = words("accountkey passwd password pwd sharedaccesskey sslpassword")


def _mask_setting(match: re.Match[str]) -> str:
    """Mask `name=value` in a URL's query or a connection string, if that is a secret."""
    name, value = match[1], match[2]
    in_query = match.string[max(match.start() - 1, 0) : match.start()] in ("?", "&")
    if name.lower() in _PASSWORD_SETTINGS and name != "PWD":
        return f"{name}={MASK}"
    if in_query and name.lower() in _QUERY_SECRETS:
        return f"{name}={MASK}"
    if not is_secret_name(name):
        return match[0]
    if in_query and name.lower() not in ("token", "auth"):
        return f"{name}={MASK}"
    if value.startswith("<"):  # It is masked already.
        return match[0]
    return f"{name}={conceal(value)}"


def _mask_named(match: re.Match[str]) -> str:
    if is_key_under(match[1], match[2]):
        return match[0].replace(match[2], MASK)
    return match[0]


def mask(text: str) -> str:
    """The text with its credentials masked, and a marker for each piece that is private."""
    if len(text) < 6:
        return text
    if len(text) <= 200:
        return _mask_short(text)
    return _mask_long(text) if len(text) < 1_000_000 else _mask(text)


def scrub(text: str) -> str:
    """The text with all that may be a secret masked. It is safe to store and to print."""
    return replace_markers(mask(text), MASK)


def _mask(text: str) -> str:
    if "://" in text:
        text = _URL_USER.sub(lambda match: f"{match[1] or match[2]}{MASK}@", text)
        text = _WEBHOOK.sub(rf"\1{MASK}", text)
    if "=" in text:
        text = _SETTING.sub(_mask_setting, text)
    if '":' in text:
        text = _JSON_ENTRY.sub(_mask_named, text)
    if "--" in text:
        text = _OPTION.sub(_mask_named, text)
    if _WHOLE_SCHEME.fullmatch(text):
        return f"Bearer {MASK}"
    if "Bearer " in text or "Basic " in text:
        text = _SCHEME.sub(rf"\1 {MASK}", text)
    return _TOKEN.sub(MASK, text)


_mask_short = lru_cache(maxsize=8192)(_mask)
_mask_long = lru_cache(maxsize=512)(_mask)

"""What the agent needs from a certificate authority. `local_ca` and `acme_ca` supply it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypedDict

CHALLENGE_FOLDER = ".well-known/acme-challenge"
PRACTICE_CA = "the practice CA"


class AuthorityError(Exception):
    """The CA refused a request or could not be reached. It costs the domain one attempt."""


class FinalError(AuthorityError):
    """A failure that trying again now would only make worse. The domain gets no more attempts."""


class Challenge(TypedDict):
    """An http-01 challenge: `name` must serve `key_authorization` under `token`."""

    name: str
    token: str
    key_authorization: str


class Order(TypedDict):
    """A request for one certificate, as the CA last described it."""

    url: str
    # As in RFC 8555: pending, ready, processing, valid or invalid.
    status: str
    names: list[str]
    # Only those still to be passed: a CA may remember that a name was proved.
    challenges: list[Challenge]
    error: str | None


@dataclass(frozen=True)
class Account:
    """Who talks to the CA. `url` is None until the account has been registered."""

    key_path: Path
    webroot: Path
    url: str | None = None
    nonce: str | None = None


class Session(Protocol):
    """One node's conversation with the CA.

    A node can be killed after the CA acted and before its result was saved. So every method but
    `new_order` reads the order's status first, and may be called twice.
    """

    @property
    def nonce(self) -> str | None:
        """An unused anti-replay nonce for the next session, if the CA hands them out."""

    def register(self) -> str:
        """Find or create the key's account, and return its URL."""

    def new_order(self, names: list[str]) -> Order: ...

    def order(self, url: str) -> Order: ...

    def validate(self, url: str) -> Order:
        """Have the open challenges checked, and wait for the verdict."""

    def finalize(self, url: str, csr_pem: str) -> Order:
        """Have the certificate issued, unless it has been."""

    def download(self, url: str) -> str:
        """The order's certificate chain, as PEM."""

    def close(self) -> None: ...


class Authority(Protocol):
    """A certificate authority."""

    @property
    def name(self) -> str:
        """Its directory URL, or `PRACTICE_CA`."""

    def connect(self, account: Account) -> Session: ...

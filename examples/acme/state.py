"""The agent's state. It holds the paths of private keys, never the keys."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, NotRequired, TypedDict

from langchain_core.messages import AnyMessage
from langgraph.graph.message import add_messages

from .authority import Order

MAX_NAMES = 100  # on one certificate; public CAs stop here too
_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_HOST_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")


class ScanResult(TypedDict):
    """What the store holds for one domain."""

    domain: str
    # None when there is no usable certificate; `problem` then says why.
    days_left: int | None
    problem: str | None


class Attempt(TypedDict):
    """The part of the state that the nodes which obtain one certificate can see.

    The planner's messages are not in it, so a reworded plan for the same domains leaves these
    nodes' inputs as they were, and a repair reuses their results.
    """

    cert_store_path: str
    account_key_path: str
    webroot_path: str
    alt_names: NotRequired[dict[str, list[str]]]
    # The name of the CA that the plan was made and reviewed for.
    planned_for: NotRequired[str]
    account_url: NotRequired[str | None]
    current_domain: str | None
    current_order: Order | None
    current_nonce: str | None
    current_csr: NotRequired[str | None]
    current_chain: NotRequired[str | None]
    current_error: NotRequired[str | None]
    # Whether that error ends the domain's attempts.
    current_error_is_final: NotRequired[bool]


class AgentState(Attempt):
    """The whole state. `initial_state` makes one."""

    managed_domains: list[str]
    renewal_threshold_days: int
    max_retries: int
    scan_results: NotRequired[list[ScanResult]]
    pending_renewals: list[str]
    completed_renewals: list[str]
    failed_renewals: list[str]
    failed_attempts: NotRequired[dict[str, int]]
    error_log: list[str]
    messages: Annotated[list[AnyMessage], add_messages]


def initial_state(
    managed_domains: Sequence[str],
    cert_store_path: str | os.PathLike[str] = "certs",
    account_key_path: str | os.PathLike[str] = "account.key",
    renewal_threshold_days: int = 30,
    max_retries: int = 3,
    webroot_path: str | os.PathLike[str] | None = None,
    *,
    alt_names: Mapping[str, Sequence[str]] | None = None,
) -> AgentState:
    """The input of a run. `alt_names` maps a domain to the other names on its certificate.

    The webroot defaults to a folder `webroot` beside the account key.
    """
    domains = _host_names(managed_domains, "managed_domains")
    others = {
        domain.lower(): _host_names(names, f"alt_names[{domain!r}]")
        for domain, names in (alt_names or {}).items()
    }
    for domain, names in others.items():
        if domain not in domains:
            raise ValueError(f"alt_names has {domain!r}, which is not in managed_domains.")
        if len({domain, *names}) > MAX_NAMES:
            raise ValueError(f"A certificate holds {MAX_NAMES} names at most; split {domain!r}.")
    if renewal_threshold_days < 0 or max_retries < 0:
        raise ValueError("renewal_threshold_days and max_retries cannot be negative.")
    return AgentState(
        managed_domains=domains,
        alt_names=others,
        cert_store_path=os.fspath(cert_store_path),
        account_key_path=os.fspath(account_key_path),
        webroot_path=os.fspath(webroot_path or Path(account_key_path).parent / "webroot"),
        renewal_threshold_days=renewal_threshold_days,
        max_retries=max_retries,
        scan_results=[],
        pending_renewals=[],
        completed_renewals=[],
        failed_renewals=[],
        failed_attempts={},
        error_log=[],
        account_url=None,
        current_domain=None,
        current_order=None,
        current_nonce=None,
        current_csr=None,
        current_chain=None,
        current_error=None,
        messages=[],
    )


def certificate_names(domain: str, alt_names: Mapping[str, Sequence[str]]) -> list[str]:
    return list(dict.fromkeys([domain, *alt_names.get(domain, ())]))


def check_host_name(name: str) -> str:
    """Names become folder names, so this also keeps files inside the store."""
    if len(name) > 253 or not _HOST_NAME.fullmatch(name):
        raise ValueError(
            f"{name[:80]!r} is not a host name. Use letters, digits, hyphens and dots (punycode "
            "for other scripts); http-01 cannot prove a wildcard."
        )
    return name


def _host_names(names: Sequence[str], argument: str) -> list[str]:
    if isinstance(names, str):
        raise ValueError(f"{argument} takes a list of names, such as [{names!r}].")
    return list(dict.fromkeys(check_host_name(name.lower()) for name in names))

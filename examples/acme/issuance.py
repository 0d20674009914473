"""The nodes that obtain one certificate. Each can be killed at any point and run again."""

from collections.abc import Callable
from contextlib import closing
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from langgraph_validated_saver import declare

from .authority import (
    CHALLENGE_FOLDER,
    PRACTICE_CA,
    Account,
    Authority,
    AuthorityError,
    FinalError,
    Order,
    Session,
)
from .files import load_or_create_key, write_file
from .state import Attempt, certificate_names
from .store import DomainStore

Update = dict[str, Any]
P = ParamSpec("P")


def attempt_step(
    node: Callable[Concatenate[Attempt, P], Update],
) -> Callable[Concatenate[Attempt, P], Update]:
    """Let trouble with the CA or the disk end this attempt, not the whole run."""

    @wraps(node)
    def step(state: Attempt, /, *args: P.args, **kwargs: P.kwargs) -> Update:
        try:
            return node(state, *args, **kwargs)
        except (AuthorityError, OSError) as error:
            return {
                "current_error": f"{node.__name__}: {error}",
                "current_error_is_final": isinstance(error, FinalError),
                "current_nonce": None,
            }

    return step


@declare(side_effects=True)
def acme_account_setup(state: Attempt, *, authority: Authority) -> Update:
    """No domain can be renewed without an account, so a failure here stops the run."""
    load_or_create_key(Path(state["account_key_path"]))
    with _connect(authority, state) as ca:
        return {"account_url": ca.register(), "current_nonce": ca.nonce}


@declare(side_effects=True)
@attempt_step
def order_initializer(state: Attempt, *, authority: Authority) -> Update:
    earlier = state["current_order"]
    if authority.name == PRACTICE_CA:
        DomainStore(state["cert_store_path"], _domain(state)).require_practice_files()
    with _connect(authority, state) as ca:
        order = ca.order(earlier["url"]) if earlier else None
        if order is None or order["status"] == "invalid":
            order = ca.new_order(certificate_names(_domain(state), state.get("alt_names", {})))
        return {"current_order": order, "current_nonce": ca.nonce}


@declare(side_effects=True)
@attempt_step
def challenge_setup(state: Attempt) -> Update:
    for path, content in _challenge_files(state).items():
        write_file(path, content.encode())
    return {"current_order": _order(state)}


@declare(side_effects=True)
@attempt_step
def challenge_verifier(state: Attempt, *, authority: Authority) -> Update:
    with _connect(authority, state) as ca:
        order = ca.validate(_order(state)["url"])
        # Only after a verdict: until then the CA may still come for the files.
        for path in _challenge_files(state):
            path.unlink(missing_ok=True)
        if order["status"] == "invalid" and authority.name != PRACTICE_CA:
            # A real CA allows only a few failed validations an hour.
            raise FinalError(order["error"] or "the CA could not validate the names")
        _require(order, "ready", "processing", "valid")
        return {"current_order": order, "current_nonce": ca.nonce}


@declare(side_effects=True)
@attempt_step
def csr_generator(state: Attempt) -> Update:
    order, store = _order(state), DomainStore(state["cert_store_path"], _domain(state))
    return {"current_csr": store.signing_request(order["url"], order["names"])}


@declare(side_effects=True)
@attempt_step
def order_finalizer(state: Attempt, *, authority: Authority) -> Update:
    csr = state.get("current_csr")
    if not csr:
        raise ValueError("There is no current_csr: csr_generator has to run first.")
    with _connect(authority, state) as ca:
        order = ca.finalize(_order(state)["url"], csr)
        _require(order, "valid")
        return {"current_order": order, "current_nonce": ca.nonce}


@declare(side_effects=True)
@attempt_step
def cert_downloader(state: Attempt, *, authority: Authority) -> Update:
    with _connect(authority, state) as ca:
        return {"current_chain": ca.download(_order(state)["url"]), "current_nonce": ca.nonce}


def _connect(authority: Authority, state: Attempt) -> closing[Session]:
    planned_for = state.get("planned_for", authority.name)
    if planned_for != authority.name:
        raise ValueError(
            f"The plan was made for {planned_for}, and this run would use {authority.name}. "
            "Give the same directory_url (--directory-url) as at the start, or start anew."
        )
    account = Account(
        key_path=Path(state["account_key_path"]),
        webroot=Path(state["webroot_path"]),
        url=state.get("account_url"),
        nonce=state["current_nonce"],
    )
    return closing(authority.connect(account))


def _challenge_files(state: Attempt) -> dict[Path, str]:
    folder = Path(state["webroot_path"], CHALLENGE_FOLDER)
    return {folder / c["token"]: c["key_authorization"] for c in _order(state)["challenges"]}


def _require(order: Order, *statuses: str) -> None:
    if order["status"] not in statuses:
        raise AuthorityError(order["error"] or f"the order is {order['status']}")


def _domain(state: Attempt) -> str:
    if state["current_domain"] is None:
        raise ValueError("There is no current_domain: pick_next_domain has to run first.")
    return state["current_domain"]


def _order(state: Attempt) -> Order:
    if state["current_order"] is None:
        raise ValueError("There is no current_order: order_initializer has to run first.")
    return state["current_order"]

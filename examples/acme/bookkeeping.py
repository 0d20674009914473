"""The nodes that keep the store and the queue. None of them talks to the CA."""

from typing import Any

from langchain_core.messages import AIMessage

from langgraph_validated_saver import declare

from .state import AgentState, certificate_names
from .store import DomainStore


@declare(side_effects=False)
def certificate_scanner(state: AgentState, *, ca_name: str) -> dict[str, Any]:
    """Read each domain's certificate, and note which CA the plan will be for."""
    store_path, alt_names = state["cert_store_path"], state.get("alt_names", {})
    return {
        "planned_for": ca_name,
        "scan_results": [
            DomainStore(store_path, domain).scan(certificate_names(domain, alt_names))
            for domain in state["managed_domains"]
        ],
    }


@declare(side_effects=False)
def pick_next_domain(state: AgentState) -> dict[str, Any]:
    if not state["pending_renewals"]:
        raise ValueError(
            "No renewal is pending. To call a run off, empty pending_renewals with "
            'as_node="renewal_planner", so that it is routed to the reporter.'
        )
    domain, *rest = state["pending_renewals"]
    # A retry keeps its order: the CA may have issued the certificate already.
    is_retry = domain == state["current_domain"]
    return {
        "pending_renewals": rest,
        "current_domain": domain,
        "current_order": state["current_order"] if is_retry else None,
        "current_csr": None,
        "current_chain": None,
        "current_error": None,
        "current_error_is_final": False,
    }


@declare(side_effects=True)
def storage_manager(state: AgentState) -> dict[str, Any]:
    """End an attempt: install its certificate, queue a retry, or give the domain up."""
    domain, order = state["current_domain"], state["current_order"]
    chain, error = state.get("current_chain"), state.get("current_error")
    if domain and order and chain and not error:
        try:
            DomainStore(state["cert_store_path"], domain).install(order["url"], chain)
        except (OSError, ValueError) as problem:
            error = f"storage_manager: {problem}"
        else:
            return {"completed_renewals": [*state["completed_renewals"], domain]}
    if domain is None or not error:
        raise ValueError("storage_manager needs a current domain, with a certificate or an error.")

    failures = state.get("failed_attempts", {})
    attempt = failures.get(domain, 0) + 1
    update: dict[str, Any] = {
        "failed_attempts": {**failures, domain: attempt},
        "error_log": [*state["error_log"], f"{domain}, attempt {attempt}: {error}"],
    }
    if attempt <= state["max_retries"] and not state.get("current_error_is_final"):
        return {**update, "pending_renewals": [domain, *state["pending_renewals"]]}
    return {**update, "failed_renewals": [*state["failed_renewals"], domain]}


@declare(side_effects=False)
def summary_reporter(state: AgentState) -> dict[str, Any]:
    renewed, failed = state["completed_renewals"], state["failed_renewals"]
    untouched = [domain for domain in state["managed_domains"] if domain not in renewed + failed]
    groups = {"Renewed": renewed, "Failed": failed, "Left alone": untouched}
    summary = " ".join(f"{label}: {', '.join(names) or 'none'}." for label, names in groups.items())
    return {"messages": [AIMessage(summary, name="summary_reporter")]}

"""The agent's twelve nodes and the edges between them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph

from langgraph_validated_saver import ValidatedSaver

from . import bookkeeping, issuance, planner
from .authority import Authority
from .local_ca import LocalCA
from .offline_model import RuleBasedPlanner
from .state import AgentState, Attempt

REVIEW_BEFORE = "acme_account_setup"


def renewal_router(state: AgentState) -> Literal["acme_account_setup", "summary_reporter"]:
    return "acme_account_setup" if state["pending_renewals"] else "summary_reporter"


def domain_loop_router(state: AgentState) -> Literal["pick_next_domain", "summary_reporter"]:
    return "pick_next_domain" if state["pending_renewals"] else "summary_reporter"


def attempt_router(state: Attempt) -> Literal["next", "failed"]:
    return "failed" if state.get("current_error") else "next"


def build_graph(
    checkpointer: BaseCheckpointSaver[Any] | None = None,
    use_checkpointing: bool = False,
    *,
    model: str | BaseChatModel | None = None,
    directory_url: str | None = None,
    ca_bundle: str | None = None,
    web_server: str | None = None,
    interrupt_before: Sequence[str] = (),
) -> CompiledStateGraph[AgentState, None, AgentState, AgentState]:
    """Compile the agent.

    `use_checkpointing` supplies an in-memory `ValidatedSaver` where no checkpointer is given.
    `model` is a chat model or an `init_chat_model` name; the default is offline and rule-based.
    `directory_url` names an ACME server, and agrees to its terms; the default is the practice CA.
    `ca_bundle` and `web_server` go with it: see `AcmeCA`.
    """
    if checkpointer is None and use_checkpointing:
        checkpointer = ValidatedSaver()
    authority = _authority(directory_url, ca_bundle, web_server)
    scanner = partial(bookkeeping.certificate_scanner, ca_name=authority.name)
    account_setup = partial(issuance.acme_account_setup, authority=authority)
    attempt: dict[str, Callable[..., Any]] = {
        "order_initializer": partial(issuance.order_initializer, authority=authority),
        "challenge_setup": issuance.challenge_setup,
        "challenge_verifier": partial(issuance.challenge_verifier, authority=authority),
        "csr_generator": issuance.csr_generator,
        "order_finalizer": partial(issuance.order_finalizer, authority=authority),
        "cert_downloader": partial(issuance.cert_downloader, authority=authority),
    }

    builder = StateGraph(AgentState)
    builder.add_node("certificate_scanner", scanner)
    builder.add_node("renewal_planner", partial(planner.renewal_planner, llm=_chat_model(model)))
    builder.add_node("acme_account_setup", account_setup, input_schema=Attempt)
    builder.add_node("pick_next_domain", bookkeeping.pick_next_domain)
    for name, step in attempt.items():
        builder.add_node(name, step, input_schema=Attempt)
    builder.add_node("storage_manager", bookkeeping.storage_manager)
    builder.add_node("summary_reporter", bookkeeping.summary_reporter)

    builder.add_edge(START, "certificate_scanner")
    builder.add_edge("certificate_scanner", "renewal_planner")
    builder.add_conditional_edges("renewal_planner", renewal_router)
    builder.add_edge("acme_account_setup", "pick_next_domain")
    builder.add_edge("pick_next_domain", "order_initializer")
    for name, following in pairwise(attempt):
        builder.add_conditional_edges(
            name, attempt_router, {"next": following, "failed": "storage_manager"}
        )
    builder.add_edge("cert_downloader", "storage_manager")
    builder.add_conditional_edges("storage_manager", domain_loop_router)
    builder.add_edge("summary_reporter", END)
    return builder.compile(
        checkpointer=checkpointer,
        interrupt_before=list(interrupt_before),
        name="certificate-renewal",
    )


def reviewed_graph(
    checkpointer: BaseCheckpointSaver[Any],
) -> CompiledStateGraph[AgentState, None, AgentState, AgentState]:
    """The offline agent with its pause for review, in a form that `validated-saver` can load."""
    return build_graph(checkpointer, interrupt_before=[REVIEW_BEFORE])


def _chat_model(model: str | BaseChatModel | None) -> BaseChatModel:
    if isinstance(model, str):
        from langchain.chat_models import init_chat_model

        return init_chat_model(model)
    return RuleBasedPlanner() if model is None else model


def _authority(
    directory_url: str | None, ca_bundle: str | None, web_server: str | None
) -> Authority:
    if directory_url is None:
        if ca_bundle is not None or web_server is not None:
            raise ValueError("ca_bundle and web_server go with an ACME server's directory_url.")
        return LocalCA()
    from .acme_ca import AcmeCA  # the practice CA works without the `acme` library

    return AcmeCA(directory_url, ca_bundle, web_server)

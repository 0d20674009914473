"""An agent that renews TLS certificates, and can wait for a human to review its plan."""

from .graph import build_graph, domain_loop_router, renewal_router
from .state import AgentState, initial_state

__all__ = ["AgentState", "build_graph", "domain_loop_router", "initial_state", "renewal_router"]

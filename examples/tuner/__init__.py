"""A parameter search in one long node, which survives a kill without repeating a trial."""

from .graph import TunerState, build_graph, initial_state

__all__ = ["TunerState", "build_graph", "initial_state"]

"""The dependency graph of a captured or recorded program, and what can be learnt from it."""

from tensormap._graph.graph import Graph

__all__ = ["Graph"]

"""Graphs of operators: inference, gradients, fusion and execution."""

from opwright.ops import builtin_functions

# Values and gradient rules find operators by name, also in a process that has only unpickled a graph.
builtin_functions()

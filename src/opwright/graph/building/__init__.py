"""Building a graph: its nodes and values, and the calls, indexing and gradients that add to them."""

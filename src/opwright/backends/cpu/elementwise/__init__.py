"""Maps: one scalar expression for each position, on its own or fused into another loop."""

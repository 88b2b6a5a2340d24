"""The constants that fix the order of a float sum. Changing one changes results' bits.

They may resemble a cache's size, but are never taken from the machine, so that a call gives the same bits everywhere.
"""

# Groups and scatters


# Reductions, scans and softmax


# Pooling

"""For each loop family: which kernel variant suits a shape, and how its work divides into blocks.

Each module has `prepare(loop, inputs, out)`, and `variants(loop)`, which lists every variant that a loop
with these dtypes and scalar functions can get at any size.
"""

"""`factorize`, `factorize_columns` and `unique` (loop `Factorize`), which `factorize.py` plans in three steps.

- `fields.py` makes one 64-bit word of each key: its fields packed by their ranges if they fit, and otherwise a hash.
- `numbering.py` numbers the words by first appearance, with the one table of `numbering_kernel.py`. Few distinct keys
  go by `shares` of the entries, and many by `partitions` of the words.
- `factorize.py` checks hashed keys against their first entries, sorts the distinct ones if asked, and gathers them.
"""

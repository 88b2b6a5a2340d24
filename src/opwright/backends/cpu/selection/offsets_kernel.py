"""The second phase of the counting that `plans/sized.py` describes."""

from opwright.backends.cpu.jit.staging import staged
from opwright.backends.cpu.jit.values import Pointer
from opwright.loops.selection import MOST_REPEATS


@staged
def add_up(table: Pointer, blocks: int) -> int:
    """Turn the counts from word 1 on into offsets, with the total before and after them. Gives 1 if it is huge."""
    total, block = 0, 0
    while block < blocks:
        block += 1
        table[block], total = total, total + table[block]
        if total >= MOST_REPEATS:
            return 1
    table[0] = table[blocks + 1] = total
    return 0

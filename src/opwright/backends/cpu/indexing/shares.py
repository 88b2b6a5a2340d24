"""How threads share entries that go to random slots of a table."""

from opwright.backends.cpu.runtime.jobs import ceil_div, threads_for

CACHED_BYTES = 512 << 10

_MOST_TABLES = 16
_FROM_MEMORY = 16 << 20


def table_count(count: int, slots: int, slot_bytes: int) -> int:
    """How many partial tables, each of a share of the entries, are worth merging. It rests on the shape alone."""
    table_bytes = slots * slot_bytes
    # Owners share the cache lines of narrow slices, which costs most when those come from memory.
    spare = (64 if count * slot_bytes > _FROM_MEMORY else 16) * count
    tables = max(max(4 * count, 4 * CACHED_BYTES) // table_bytes, min(2, spare // table_bytes))
    # Merging moves each table between cores, which wide slices can avoid at no cost by each having an owner.
    repaid = count // (slots * (2 if slot_bytes < 256 else 32))
    repaid = repaid if slot_bytes <= 16 else max(repaid // 4, min(2, repaid))
    tables = min(tables, _MOST_TABLES, repaid, (count * (slot_bytes + 16)) // (192 << 10))
    return 1 << max(tables, 1).bit_length() - 1


def owner_count(outer: int, count: int, slots: int, slot_bytes: int, work: int) -> int:
    """Into how many ranges of slots to cut one table, which changes no result."""
    threads = threads_for(work)
    # Every owner reads every index, which pays only if a step costs much more than that.
    costly = slot_bytes >= 128 or slots * slot_bytes > (
        CACHED_BYTES if slot_bytes >= 32 or threads > 2 or count < 3 * slots else 4 << 20
    )
    return min(ceil_div(threads, outer), slots) if costly else 1

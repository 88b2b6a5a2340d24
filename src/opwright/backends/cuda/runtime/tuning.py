"""The sizes that decide a kernel's speed. Each has the value in use, then those that `check-gpu --tiles` tries.

Those of groups, reductions, scans and rows fix the order of sums too, so they must not depend on the card.
"""

TILES: dict[str, tuple[int, ...]] = {
    "groups.threads": (64, 128),
    "groups.vectors": (1, 2),  # For each thread, where rows are wide.
    "groups.elements": (1, 4),  # For each thread, where they are narrow.
    "groups.unroll": (4, 8),
    "groups.entries": (4, 1, 16),  # Of an average group, for each of its lanes.
    "map.vectors": (2, 1, 4),
    "copy.vectors": (2, 1, 4),
    "copy.transposed vectors": (8, 4, 16),
    "copy.rows": (32, 16, 64),
    "copy.unaligned rows": (8, 1, 4),
    "reduce.vectors": (2, 1, 4),
    "reduce.terms": (128, 32, 512),
    "reduce.steps": (64, 32),
    "reduce.unroll": (4, 1, 2),
    "scan.elements": (512, 256, 1024),
    "scan.columns": (512, 128),
    "scan.steps": (16, 4, 64),
    "rows.elements": (1024, 256, 512),
    "rows.per thread": (32, 16),
    "rows.piece": (2048, 1024, 4096),
    "rows.steps": (64, 16),  # Tiles of rows that a program adds up, for a sum across rows.
    "hamming.queries": (8, 16),
    "hamming.codes": (128, 256),
    "hamming.words": (4, 8),
    "top_k.elements": (2048, 1024),
    "select.elements": (4096, 2048, 8192),
    "select.sparse": (16, 4, 64),  # Positions for each mark.
    "repeat.elements": (1024, 512, 2048),
    "window.elements": (512, 256, 1024),
    "planes.elements": (256, 128, 512),
}


def tile(name: str) -> int:
    return TILES[name][0]

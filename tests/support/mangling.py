"""Seeded damage to text, JSON and bytes, for the fuzzers."""

import json
import re

import pytest

# One seed by default, and the rest under --exhaustive.
seeds = pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(1, 30))])

INTEGERS = [0, 1, -1, 2, -2, 3, 7, 64, 65, 1000, 10**6, 10**9, 2**31 - 1, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63)]
VALUES = [
    *INTEGERS,
    *(2**64, 10**30, 0.5, -0.0, 2.0, 1e-9, 1e300, float("inf"), float("nan"), True, False, None),
    *("", "x", "1", "\ud800", "\x1b[2J", "a\nb", '"', "<&>", "float", "nd", [], [[]], [0], [1, 1], [-1, 2**40], {}),
]


def mangled_text(random, text, scraps):
    """With one word, line or run of characters dropped, repeated, moved or replaced."""
    pieces = re.findall(random.choice([r"\w+|\W", r"\w+|\W", r".*\n|.+", r"(?s).{1,7}"]), text) or [""]
    places = [place for place, piece in enumerate(pieces) if piece.strip()] or [0]
    place, other = random.choice(places), pieces[random.choice(places)]
    own, scrap = pieces[place], random.choice(scraps)
    pieces[place] = random.choice(["", own * 2, other, other, other + own, scrap, scrap, scrap + own, own.swapcase()])
    return "".join(pieces)


def mangled_value(random, value):
    """JSON data with one item dropped, repeated or replaced, at any depth."""
    if not isinstance(value, list | dict) or not value or random.random() < 0.05:
        return random.choice(VALUES)
    value = value.copy()
    key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if (chance := random.random()) < 0.08:
        del value[key]
    elif chance < 0.16 and isinstance(value, list):
        value.append(value[key])
    else:
        value[key] = mangled_value(random, value[key])
    return value


def mangled_json(random, text):
    return json.dumps(mangled_value(random, json.loads(text)), indent=1)


def mangled_bytes(random, content):
    place, other = (random.randrange(len(content) + 1) for _ in range(2))
    scrap = random.choice(
        [b"", random.randbytes(1), content[other : other + 4], bytes([random.choice(b"(['\\\n\09-")])]
    )
    return content[:place] + scrap + content[place + random.choice([0, 1, 1, 1, 4, len(content)]) :]

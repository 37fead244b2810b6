"""Seeded damage to good inputs."""

import copy
import math
import re

NUMBERS = [
    *(0, 1, -1, 2, 3, 64, 100, 101, 1024, 1025, 65536, 10**9, 10**12, 2**31 - 1, 2**31, -(2**31), 2**32 - 1, 2**32),
    *(2**53, 2**63 - 1, 2**63, -(2**63), 2**64, 10**40, 10**400),
    *(-0.0, 0.0005, 0.5, 1.5, 1e-9, 5e-324, 1e12, 9e15, 1e308, math.inf, -math.inf, math.nan),
]
WORDS = [
    *(
        "",
        " ",
        "*",
        ".",
        "..",
        "/",
        ",",
        ":",
        "=",
        "|",
        "(",
        "[",
        "{",
        '"',
        "\n",
        "\0",
        "%s{0}",
        "[/x]",
        "é",
        "İ",
        "🚀",
    ),
    *("\ud800", "²", "٣", "a" * 65, "a" * 5000, "9" * 5000, "root", "root.", "root.default", "default", "true", "null"),
    *(
        "8Ei",
        "7Ei",
        "9223372036854775807m",
        "1e999999999",
        "1e-999999999",
        "1n",
        "-1m",
        "1Ki",
        "1.Gi",
        "+1",
        "1h",
        "0s",
    ),
    *(
        "cpu",
        "vcore",
        "pods",
        "moorage/gpu",
        "nvidia.com/gpu",
        "0001-01-01T00:00:00+23:59",
        "9999-12-31T23:59:59-23:59",
    ),
    *map(str, NUMBERS),
]
SHAPES = [None, True, False, [], {}, [None], [[]], [{}], [""], [1], {"": ""}, {"a": None}, {"a": {"b": []}}]


def odd(random):
    return copy.deepcopy(random.choice(random.choice((NUMBERS, WORDS, SHAPES))))


def garbled(text, random):
    """With one word or mark replaced, dropped, doubled or added, or cut short."""
    parts = re.findall(r"[\w.]+|\W", text) or [""]
    at, word = random.randrange(len(parts)), random.choice(WORDS)
    other = random.choice(parts)
    parts[at] = random.choice((word, word, word, other, "", parts[at] * 2, parts[at] + word, parts[at].upper()))
    return "".join(parts[: at + 1] if random.random() < 0.03 else parts)


def damaged(document, random):
    """A copy with one to three changes. Most keep a value's type, or little would get past the first check."""
    document = copy.deepcopy(document)
    for _ in range(random.randint(1, 3)):
        if not (places := list(_places(document))):
            break
        (parent, key), (donor, other) = random.choice(places), random.choice(places)
        value, luck = parent[key], random.random()
        if luck < 0.1:
            del parent[key]
        elif luck < 0.2 and isinstance(parent, dict):
            parent[random.choice((random.choice(WORDS), str(other)))] = parent.pop(key)
        elif luck < 0.2:
            parent.append(copy.deepcopy(value))
        elif luck < 0.3 or (luck < 0.5 and type(value) is type(donor[other])):
            parent[key] = copy.deepcopy(donor[other])
        elif luck < 0.9 and isinstance(value, str):
            parent[key] = garbled(value, random)
        elif luck < 0.9 and type(value) in (int, float):
            parent[key] = random.choice(NUMBERS)
        else:
            parent[key] = odd(random)
        if luck > 0.3 and isinstance(value, str | int | float) and random.random() < 0.3:
            # A name changed everywhere is still found, and an amount changed everywhere still fits.
            for each, at in places:
                if each[at] == value:
                    each[at] = copy.deepcopy(parent[key])
    return document


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])

"""Makes tables of routes that are shaped like the Internet's."""

import random

from chainfold.common.prefixes import Prefix, prefix_of

# Routes in each 10,000, by length, rounded from the Internet's table of the mid-2020s.
_LENGTHS = {
    24: 6100, 23: 1060, 22: 1160, 21: 530, 20: 460, 19: 260, 18: 140, 17: 85, 16: 140, 15: 22, 14: 12,
    13: 6, 12: 3, 11: 1, 10: 0.4, 9: 0.15, 8: 0.15,
}  # fmt: skip
FIRST_BYTES = [n for n in range(1, 224) if n not in (10, 127, 192, 198)]


def internet_prefixes(count: int, seed: int = 1) -> list[Prefix]:
    """They cluster, and about half lie inside a shorter one, as on the Internet."""
    rng = random.Random(seed)
    lengths = rng.choices(list(_LENGTHS), list(_LENGTHS.values()), k=2 * count)
    weights = [rng.lognormvariate(0, 0.7) for _ in FIRST_BYTES]
    first_bytes = rng.choices(FIRST_BYTES, weights, k=len(lengths))
    found: dict[Prefix, None] = {}
    address = 0
    for length, first in zip(lengths, first_bytes, strict=True):
        is_near = address and rng.random() < 0.8
        address = address ^ rng.getrandbits(15) if is_near else first << 24 | rng.getrandbits(24)
        found[prefix_of(address, length)] = None
        if len(found) == count:
            break
    return list(found)

"""Holding examples out by a hash of their names, so that none leaves training because others were added."""

import hashlib
from collections.abc import Collection, Iterable

_SHARE = 0.1
_MOST_HELD_OUT = 5000  # per split, as in Karpathy's split of COCO
_FIRST_LOT = {"val": 0.0, "test": 0.5}  # each split has its own range of lots, whether or not the other is drawn


def lot_of(name: str, seed: int) -> float:
    """Uniform in [0, 1)."""
    return int.from_bytes(hashlib.sha256(f"{seed} {name}".encode(errors="surrogatepass")).digest()[:6]) / 2**48


def draw(names: Collection[str], splits: Iterable[str], seed: int) -> dict[str, str]:
    """The split of each name that is held out: about a tenth of `names` for each of `splits`."""
    lots = {name: lot_of(name, seed) for name in names}
    fewest = 2 if len(names) >= 20 else 1  # chance could otherwise leave a very small set no split to score
    drawn: dict[str, str] = {}
    for split in splits:
        ranked = sorted(((lot - _FIRST_LOT[split]) % 1, name) for name, lot in lots.items() if name not in drawn)
        count = min(max(sum(lot < _SHARE for lot, _ in ranked), fewest), _MOST_HELD_OUT)
        spare = len(ranked) - 1 - (split == "val")  # one stays for training, and one for the test
        drawn |= {name: split for _, name in ranked[: min(count, max(spare, 1))]}
    return drawn

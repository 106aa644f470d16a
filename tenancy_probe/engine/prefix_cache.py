import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class CacheUse(NamedTuple):
    cached: int
    created: int


class PrefixCache:
    """Whole blocks of tokens, each known by a hash of itself and of everything before it."""

    def __init__(self, block_size: int, capacity: int) -> None:
        self.block_size = block_size
        self.capacity = capacity
        self._blocks: OrderedDict[bytes, None] = OrderedDict()

    def use(self, tokens: Sequence[int], *, model: str, salt: str | None) -> CacheUse:
        """Count the tokens that are already held, then store the rest."""
        hashes = list(self._hashes(tokens, model, salt))
        # The last token is always computed, to have something to sample from.
        reusable = (len(tokens) - 1) // self.block_size
        hits = 0
        while hits < reusable and hashes[hits] in self._blocks:
            hits += 1

        # Tail first, so that eviction shortens a prefix before it removes its start.
        for digest in reversed(hashes):
            self._blocks[digest] = None
            self._blocks.move_to_end(digest)
        while len(self._blocks) > self.capacity:
            self._blocks.popitem(last=False)
        return CacheUse(cached=hits * self.block_size, created=(len(hashes) - hits) * self.block_size)

    def clear(self) -> None:
        self._blocks.clear()

    def _hashes(self, tokens: Sequence[int], model: str, salt: str | None) -> Iterator[bytes]:
        digest = repr((model, salt)).encode()
        for end in range(self.block_size, len(tokens) + 1, self.block_size):
            digest = hashlib.sha256(digest + array("L", tokens[end - self.block_size : end]).tobytes()).digest()
            yield digest

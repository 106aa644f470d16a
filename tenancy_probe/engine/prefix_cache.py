import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class CacheUse(NamedTuple):
    cached: int
    created: int


class PrefixCache:
    """Whole blocks of tokens, each known by a hash of itself and of everything before it.

    Some layers also need their own state where a hit ends: the last `window` blocks, or for Mamba layers one that
    exists every `mamba_blocks`. As in vLLM, they keep it only at the end of a prompt, and where a request has missed
    for the want of it.
    """

    def __init__(
        self, block_size: int, capacity: int, *, window: int = 0, mamba_blocks: int = 0, speculative: bool = False
    ) -> None:
        self.block_size = block_size
        self.capacity = capacity
        self.window = 1 if mamba_blocks else window
        self.step = mamba_blocks or 1
        # The draft model computes the last block of a hit again. A sliding window must hold that block too.
        self.dropped = int(speculative)
        self.peek = 0 if mamba_blocks else self.dropped
        # For each block, whether those layers hold it too.
        self._blocks: OrderedDict[bytes, bool] = OrderedDict()

    def use(self, tokens: Sequence[int], *, model: str, salt: str | None) -> CacheUse:
        """Count the tokens that are already held, then store the rest."""
        hashes = list(self._hashes(tokens, model, salt))
        # The last token is always computed, to have something to sample from.
        reusable = (len(tokens) - 1) // self.block_size
        held, most = 0, len(hashes) if self.window and self.dropped else reusable
        while held < most and hashes[held] in self._blocks:
            held += 1
        hits = shared = max(held - self.dropped, 0) // self.step * self.step
        while hits and not all(self._blocks[hashes[block]] for block in self._window_at(hits)):
            hits -= self.step

        ends = {(end // self.step - self.dropped) * self.step for end in (reusable, most)}
        if hits < shared:
            ends.add(shared)
        kept = {block for end in ends for block in self._window_at(max(end, 0)) if block >= hits}
        # Tail first, so that eviction shortens a prefix before it removes its start.
        for block, digest in reversed(list(enumerate(hashes))):
            self._blocks[digest] = self._blocks.pop(digest, False) or block in kept
        while len(self._blocks) > self.capacity:
            self._blocks.popitem(last=False)
        return CacheUse(cached=hits * self.block_size, created=(len(hashes) - hits) * self.block_size)

    def _window_at(self, end: int) -> range:
        return range(max(end - self.window, 0), end + self.peek) if self.window else range(0)

    def clear(self) -> None:
        self._blocks.clear()

    def _hashes(self, tokens: Sequence[int], model: str, salt: str | None) -> Iterator[bytes]:
        digest = repr((model, salt)).encode()
        for end in range(self.block_size, len(tokens) + 1, self.block_size):
            digest = hashlib.sha256(digest + array("L", tokens[end - self.block_size : end]).tobytes()).digest()
            yield digest

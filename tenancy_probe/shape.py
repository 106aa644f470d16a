"""The shape of one model's cache behind one address, and the routes that it serves, as measured."""

import math
import random
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec

from tenancy_probe.caller import Answer, Caller, ProbeUnavailable, Progress
from tenancy_probe.prompts import (
    BEYOND_CHANCE,
    ENDING_WORDS,
    LONG_WORDS,
    TEMPLATE_ALLOWANCE,
    TIMED_WORDS,
    fresh_prompt,
    prompt_words,
    reaches_random_words,
    with_new_ending,
)
from tenancy_probe.routes import RANKED_ROUTES, ROUTES
from tenancy_probe.verdict import Doubt

# The shape of one model's cache behind one address, as measured: what a probe must be like to show a leak.


RANK_HEADER = "X-data-parallel-rank"

# Behind a balancer that picks at random, the accepted chance that no try meets a given replica.
UNTRIED = 1e-4
# The same for a replica that the measuring never meets, or that a prompt has not reached.
UNREACHED = 1e-6
MOST_REPLICAS = 16
# A replica may miss twice.
MOST_MISSES = 2 * MOST_REPLICAS + 1
# Enough to notice replicas that take turns, and most of those that are picked at random.
QUICK_HITS = 8

TOO_LONG = (400, 413, 422)
SHORTEST_PROBE = 64
# For the end of a chat template, which follows the random words and is never cached.
SPARE_WORDS = 16
# Older releases give no count on a miss, so it takes a few replies to know that there are none.
UNCOUNTED_SENDS = 3
# With no counts: how many prompts are timed, and how often each is sent.
FIRST_LOOK, CLOSER_LOOK = 3, 32
TIMED_SENDS, LATE_SENDS = 10, 3
NOISE_P = 0.001
# A hit must take less than this share of a miss for times to tell them apart.
CLEAR_HIT = 0.8


class CacheShape(msgspec.Struct, frozen=True):
    # The tokens in which hits grow. None where no count showed one.
    grain: int | None = None
    # The least probe whose repeat reliably hits.
    short_words: int = LONG_WORDS
    # Several chunks of the known outside caches, or the longest that the context holds.
    long_words: int = LONG_WORDS
    context_is_short: bool = False
    # How often the owner must send a prompt before any other request is sure to find it.
    sends: int = 1
    # The caches behind the address that cannot be pinned.
    replicas: int = 1
    # The data-parallel ranks that RANK_HEADER pins.
    ranks: int = 1
    counts: bool = True
    # Why it could not be measured. No check passes on such a shape.
    doubt: Doubt | None = None

    @classmethod
    def plain(cls, *, counts: bool = True) -> "CacheShape":
        """What one engine with blocks of 16 tokens measures as."""
        return cls(grain=16, short_words=40) if counts else cls(short_words=40, sends=2, counts=False)

    @property
    def timed_words(self) -> int:
        return max(self.short_words, min(TIMED_WORDS, self.long_words))

    @property
    def tries(self) -> int:
        """How many tries it takes to have met every replica."""
        return _draws(self.replicas, UNTRIED)

    def behind(self, replicas: int) -> "CacheShape":
        """The same cache, with at least this many replicas to reach."""
        if replicas < 1:
            raise ValueError(f"The number of replicas must be 1 or more; got {replicas}.")
        if replicas <= self.replicas:
            return self
        return msgspec.structs.replace(self, replicas=replicas, sends=_sends_to_reach(replicas))

    def unpinned(self) -> "CacheShape":
        """As it is for requests that cannot pin a rank."""
        return msgspec.structs.replace(self.behind(self.replicas * self.ranks), ranks=1)

    def on(self, route: str) -> "CacheShape":
        return self if route in RANKED_ROUTES else self.unpinned()

    def most_sends(self, words: int) -> int:
        # A sliding window may be about as long as the longest probe, and then shows on some routes only.
        return max(self.sends, 2 if words >= self.long_words else 1) + self.replicas - 1

    def draw_sends(self, words: int) -> int:
        """It varies, or a balancer that takes turns would hand every try to the same replica."""
        return self.most_sends(words) - random.randrange(self.replicas)


def _draws(replicas: int, chance: float = UNREACHED) -> int:
    return math.ceil(math.log(chance, 1 - 1 / replicas)) if replicas > 1 else 1


# What measure_shape sends to a plain engine, by whether it has counts, and what `quick` spares.
MEASURING_REQUESTS = {True: 4 + _draws(2), False: UNCOUNTED_SENDS + FIRST_LOOK * TIMED_SENDS}
SPARED_IF_QUICK = _draws(2) - QUICK_HITS


def measure_shape(
    caller: Caller,
    *,
    model: str,
    route: str,
    block_size: int | None = None,
    max_model_len: int | None = None,
    caching: bool | None = None,
    quick: bool = False,
    progress: Progress | None = None,
) -> CacheShape:
    """`block_size` and `caching` are what the engine says of itself. They are hints, and may be wrong.

    `quick` is for a caller that measures again if a control then misses.
    """
    if (words := prompt_words(block_size, max_model_len, at_least=LONG_WORDS)) is None:
        return _sized(max((max_model_len or 0) - TEMPLATE_ALLOWANCE, 0), block_size, doubt=Doubt.NO_ROOM)
    gauge = _Gauge(caller, model, route, progress)
    prompt = fresh_prompt(words)
    while (cold := gauge.send(prompt)).status in TOO_LONG and words >= 2 * SHORTEST_PROBE:
        words //= 2
        prompt = fresh_prompt(words)
    if cold.refusal or _hit(cold, prompt):
        return _sized(words, block_size, doubt=Doubt.REFUSED if cold.refusal else Doubt.ALL_CACHED)

    found = gauge.first_hit(prompt, MOST_MISSES)
    if not gauge.counted:
        # Times cannot show whether a prompt must be sent twice.
        shape = _sized(words, block_size, counts=False, sends=2)
        return shape.behind(gauge.replicas_by_time(shape.timed_words))
    longer = min(4 * words, (max_model_len or 4 * words + TEMPLATE_ALLOWANCE) - TEMPLATE_ALLOWANCE)
    if not found and caching is not False and longer > words >= LONG_WORDS:
        # Some hybrid models have blocks of thousands of tokens.
        prompt = fresh_prompt(longer)
        if found := gauge.first_hit(prompt, MOST_MISSES if caching else 3):
            words = longer
    if not found:
        unexplained = Doubt.NO_ROOM if words < LONG_WORDS else Doubt.UNSTEADY
        return _sized(words, block_size, doubt=unexplained if caching else Doubt.CACHING_OFF)
    return _from_hits(gauge, prompt, found, block_size, quick)


def measure_ranks(engine: Caller, *, model: str, route: str, progress: Progress | None = None) -> int:
    """vLLM refuses a rank that it does not have, and says how many it has. Where the header is lost, it answers."""
    gauge = _Gauge(pinned(engine, 10**6), model, route, progress)
    try:
        refusal = gauge.send(fresh_prompt(BEYOND_CHANCE)).refusal or ""
    except ProbeUnavailable as error:
        if error.status != 500:
            raise
        refusal = str(error)
    known = re.search(r"out of range \[0, ([1-9]\d{0,2})\)", refusal)
    return int(known[1]) if known else 1


def pinned(caller: Caller, rank: int) -> Caller:
    return replace(caller, headers={**caller.headers, RANK_HEADER: str(rank)})


class _Found(NamedTuple):
    misses: int
    total: int
    cached: int


def _from_hits(gauge: "_Gauge", prompt: str, found: _Found, block_size: int | None, quick: bool) -> CacheShape:
    words = prompt.split()
    # Cut just short of the hit, the prompt hits one grain less. A sliding window or a Mamba layer keeps no state
    # there until a request has missed it.
    cut = found.cached - (found.total - len(words)) - 1
    shorter = gauge.first_hit(" ".join(words[:cut]), MOST_MISSES) if cut > BEYOND_CHANCE else None
    sends = 1 if shorter and not shorter.misses else 2
    grain = math.gcd(found.cached, shorter.cached if shorter else 0)

    def least(grain: int, *hits: _Found) -> int:
        # Speculative decoding computes the last block of a hit again.
        blocks = 2 if any(each.total - ENDING_WORDS - each.cached >= grain for each in hits) else 1
        return min(blocks * grain + BEYOND_CHANCE + SPARE_WORDS, len(words))

    # A miss so far may have been another replica.
    quick = quick and sends == 1 and not found.misses
    # Shortest first: an outside cache that the replicas share would hide them from a longer prompt.
    hinted = min(block_size or grain, grain)
    for length in sorted({least(hinted, found), least(grain, found), least(2 * grain), len(words)}):
        if spread := gauge.spread(fresh_prompt(length), quick):
            grain = math.gcd(grain, spread.cached)
            if spread.misses > MOST_REPLICAS:
                break
            short = max(length, least(grain, found, spread))
            return _sized(len(words), None, grain=grain, short_words=short, sends=sends).behind(spread.misses)
    return _sized(len(words), grain, grain=grain, sends=2, doubt=Doubt.UNSTEADY)


def _sized(long_words: int, block_size: int | None, **measured: object) -> CacheShape:
    short = min(prompt_words(block_size, None) or long_words, long_words)
    shape = CacheShape(short_words=short, long_words=long_words, context_is_short=long_words < LONG_WORDS)
    return msgspec.structs.replace(shape, **measured)


@dataclass
class _Gauge:
    caller: Caller
    model: str
    route: str
    progress: Progress | None
    # Whether any reply has had a count.
    counted: bool = False

    def send(self, prompt: str) -> Answer:
        answer = self.caller.send(self.route, self.model, with_new_ending(prompt), {})
        self.counted |= answer.counts.cached_tokens is not None
        if self.progress:
            self.progress()
        return answer

    def first_hit(self, prompt: str, most: int) -> _Found | None:
        for misses in range(most):
            answer = self.send(prompt)
            if hit := _hit(answer, prompt):
                return _Found(misses, *hit)
            if answer.refusal or (not self.counted and misses + 2 == UNCOUNTED_SENDS):
                break
        return None

    def spread(self, prompt: str, quick: bool) -> _Found | None:
        """One prompt, sent over and over, misses once on each replica. None if it never hits."""
        self.send(prompt)
        misses, in_a_row, last = 1, 0, None
        while misses <= MOST_MISSES and in_a_row < (QUICK_HITS if quick and misses == 1 else _draws(misses + 1)):
            if hit := _hit(self.send(prompt), prompt):
                in_a_row, last = in_a_row + 1, hit
            else:
                misses, in_a_row = misses + 1, 0
            if last and misses > MOST_REPLICAS:
                break
        return _Found(misses, *last) if last else None

    def replicas_by_time(self, words: int) -> int:
        """A first look rules a balancer out cheaply. Noise can pass for one, so a closer look must confirm it."""
        if statistics.median(map(sum, self._slow(words, FIRST_LOOK))) <= 1:
            return 1
        from scipy import stats

        slow = self._slow(words, CLOSER_LOOK)
        # With one cache a prompt's second request is no more often slow than its last few.
        late = [each for sends in slow for each in sends[-LATE_SENDS:]]
        second = sum(sends[1] for sends in slow)
        if stats.fisher_exact([[second, len(slow) - second], [sum(late), late.count(False)]], "greater")[1] > NOISE_P:
            return 1
        return round(statistics.mean(map(sum, slow)))

    def _slow(self, words: int, prompts: int) -> list[list[bool]]:
        """For each send of each prompt, whether it took as long as a miss."""
        times = [[self.send(each).ms for _ in range(TIMED_SENDS)] for each in map(fresh_prompt, [words] * prompts)]
        miss = min(each[0] for each in times)
        hit = statistics.median(ms for each in times for ms in each[-LATE_SENDS:])
        return [[hit <= CLEAR_HIT * miss and ms > (miss + hit) / 2 for ms in each] for each in times]


def _hit(answer: Answer, prompt: str) -> tuple[int, int] | None:
    """All the tokens and the cached ones, if the prompt was found."""
    total, cached = answer.counts
    if total is None or cached is None:
        return None
    return (total, cached) if reaches_random_words(cached, total, prompt.count(" ") + 1 + ENDING_WORDS) else None


def _sends_to_reach(replicas: int) -> int:
    """A given replica must get the prompt twice, since a balancer hides whether once is enough."""
    elsewhere, sends = 1 - 1 / replicas, 2
    while elsewhere**sends + sends / replicas * elsewhere ** (sends - 1) > UNREACHED:
        sends += 1
    return sends


# Which routes a model really serves, at the cost of one short request each.


# No such path, or a model of another kind. A 401 or 403 is about the key, and says nothing of the route.
NOT_SERVED = (400, 404, 405, 501)


class ServedRoutes(msgspec.Struct, frozen=True):
    # A route where the key was refused is among these, so that the check reports it and does not skip it.
    served: list[str]
    # With the server's own words. For an unknown model this is every route.
    not_served: dict[str, str]


def served_routes(
    caller: Caller, *, model: str, routes: Sequence[str] = ROUTES, progress: Progress | None = None
) -> ServedRoutes:
    found = ServedRoutes([], {})
    for route in dict.fromkeys(routes):
        answer = caller.send(route, model, fresh_prompt(BEYOND_CHANCE), {})
        if progress:
            progress()
        if answer.refusal and answer.status in NOT_SERVED:
            found.not_served[route] = answer.refusal
        else:
            found.served.append(route)
    return found

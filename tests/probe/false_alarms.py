"""A seeded simulation of the timing test. `python -m tests.probe.false_alarms` prints the table in the docs."""

import random
from collections import Counter

from tenancy_probe.routes import CHAT
from tenancy_probe.samples import Arm
from tenancy_probe.timing import DEFAULT_SAMPLES, Outcome, Times, judge_times

MISS_MS, HIT_MS = 100, 30


def simulate(runs, noise, leak):
    """Each time has log-normal noise, under a load that changes by round, and one request in 50 stalls."""
    generator = random.Random(2025)

    def times(ms, loads):
        return [
            ms * load * generator.lognormvariate(0, noise) + (500 if generator.random() < 0.02 else 0) for load in loads
        ]

    def run():
        loads = [generator.lognormvariate(0, noise / 2) for _ in range(DEFAULT_SAMPLES)]
        arms = {"cold": MISS_MS, "baseline": MISS_MS, "tries": HIT_MS if leak else MISS_MS, "repeat": HIT_MS}
        return judge_times(CHAT, Arm.OTHER_TENANT, Times(**{arm: times(ms, loads) for arm, ms in arms.items()}))

    return [run() for _ in range(runs)]


if __name__ == "__main__":
    for leak in (False, True):
        for noise in (0.1, 0.3, 0.6):
            runs = 2_000 if leak else 10_000
            seen = Counter(timing.outcome for timing in simulate(runs, noise, leak))
            passed, failed = seen[Outcome.NO_ADVANTAGE], seen[Outcome.LEAK]
            print(f"{leak=} {noise=} {runs=} {passed=} {failed=} inconclusive={runs - passed - failed}", flush=True)

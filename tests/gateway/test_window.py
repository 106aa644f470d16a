"""The limits script against a plain list of what was admitted, on a clock that the test sets."""

import random
from importlib.resources import files

import msgspec

from tenancy_gateway.limits.meter import Ask, Meter, ScriptBatch, ScriptReply
from tenancy_gateway.snapshot import Limits

SOURCE = files("tenancy_gateway.limits").joinpath("exchange.lua").read_text()


def test_the_window_is_exact_over_minutes_of_admissions_and_refunds(rig):
    script = rig.redis.register_script(SOURCE.replace("redis.call('TIME')[1]", "ARGV[2]"))
    chance, meter = random.Random(0), Meter(f"tenant:{rig.name}")
    meter.configure(Limits(requests_per_minute=20), True, "2030-01")
    now, admitted, unsettled = 1000, [], []

    for _ in range(400):
        now += chance.choice([0, 0, 0, 1, 1, 2, 7] * 20 + [59, 60, 61])
        if unsettled and chance.random() < 0.4:
            ended = unsettled.pop(chance.randrange(len(unsettled)))
            meter.refunds, ended[1] = {ended[0]: ended[1]}, 0
        ask = Ask([meter.subject], chance.randrange(1, 500), 0, trial=chance.random() < 0.1)
        batch = ScriptBatch("replica", {meter.subject: meter.take_report()}, [ask])

        reply = msgspec.json.decode(script(args=[msgspec.json.encode(batch), now]), type=ScriptReply)

        admitted = [each for each in admitted if each[0] > now - 60]
        (verdict,) = reply.verdicts
        assert (verdict and verdict.wait) == (admitted[0][0] + 60 - now if len(admitted) == 20 else None)
        if not verdict and not ask.trial:
            admitted.append([now, ask.tokens])
            unsettled.append(admitted[-1])
        assert reply.counts[meter.subject][:2] == (len(admitted), sum(tokens for _, tokens in admitted))

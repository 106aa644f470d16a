"""A gateway and its replicas in memory: real prefix caches, and times that are computed and never measured."""

import itertools
import random
from dataclasses import dataclass, field
from typing import Any

from tenancy_probe.caller import Answer, Caller
from tenancy_probe.engine import fake_model
from tenancy_probe.engine.__main__ import make_parser, read_options
from tenancy_probe.engine.core import balanced
from tenancy_probe.engine.fake_model import Message, render
from tenancy_probe.engine.prefix_cache import PrefixCache
from tenancy_probe.engine.wire import Body, EngineRefusal
from tenancy_probe.findings import EngineFacts, ServedModel
from tenancy_probe.routes import CHAT, MESSAGES, RESPONSES, TIMED_ROUTES, Counts

ENGINE = "the engine"


@dataclass
class Call:
    name: str
    route: str
    prompt: str
    fields: dict


@dataclass
class World:
    """Sound, until a hook is replaced to plant a fault."""

    salt: Any = lambda call: call.name  # None sends no salt.
    report: Any = lambda total, cached: cached  # The cached count in the reply.
    overhead: Any = lambda call: 5.0
    intercept: Any = lambda call: None
    balance: Any = lambda number, replicas: number % replicas
    replicas: int = 1
    blocks: int = 100_000
    jitter: float = 2.0
    calls: list[Call] = field(default_factory=list)

    def __post_init__(self):
        self.caches = [PrefixCache(16, self.blocks) for _ in range(self.replicas)]
        self.noise, self.numbers = random.Random(1), itertools.count()

    def caller(self, name):
        world = self

        class InMemory(Caller):
            def send(self, route, model, prompt, fields):
                return world.answer(Call(name, route, prompt, dict(fields)))

        # No request is made of this URL: it has no host.
        return InMemory(name, "http:///v1", None)

    def answer(self, call):
        self.calls.append(call)
        if answer := self.intercept(call):
            return answer
        number, prompt = next(self.numbers), fake_model.encode(call.prompt)
        salt = None if call.name == ENGINE else self.salt(call)
        cached = self.caches[self.balance(number, self.replicas)].use(prompt, model="smol", salt=salt).cached
        ms = self.overhead(call) + 0.1 * (len(prompt) - cached) + self.jitter * self.noise.expovariate(1)
        reported = None if call.route in TIMED_ROUTES else self.report(len(prompt), cached)
        return Answer(ms, counts=Counts(len(prompt), reported), reply_id=f"reply-{number}")


class Deployment:
    """The simulated engine with these flags, less its HTTP and its waits."""

    def __init__(self, *flags, intercept=lambda call: None):
        self.options = options = read_options(make_parser().parse_args(["--model=smol", *flags]))
        self.replicas, self.intercept, self.calls = balanced(options), intercept, []
        models = (ServedModel("smol", "smol", options.max_model_len),)
        self.facts = EngineFacts(
            "0.32.0", models, options.block_size, options.prefix_caching, options.token_details, ()
        )

    def caller(self, name=ENGINE):
        """Anyone but the engine's own caller comes through a sound gateway."""
        deployment = self

        class InMemory(Caller):
            def send(self, route, model, prompt, fields):
                salted = dict(fields) if name == ENGINE else {"cache_salt": name}
                return deployment.answer(Call(name, route, prompt, salted), self.headers)

        return InMemory(name, "http:///v1", None)

    def answer(self, call, headers):
        self.calls.append(call)
        if answer := self.intercept(call):
            return answer
        if call.route not in TIMED_ROUTES and not self.options.generates:
            return refusal(404)
        chats = call.route in (CHAT, RESPONSES, MESSAGES)
        prompt = render([Message("user", call.prompt)]) if chats else fake_model.encode(call.prompt)
        try:
            run = next(self.replicas).admit(call.route, Body(**call.fields), prompt, [], 1, headers)
        except EngineRefusal as error:
            return refusal(error.status, str(error))
        cached = run.cache.cached if run.reports_cache and call.route not in TIMED_ROUTES else None
        ms = 5 + 1000 * run.prefill_seconds + random.random()
        return Answer(ms, counts=Counts(len(prompt), cached), reply_id=run.id)


def no_counts(total, cached):
    return None


def no_salt(call):
    return None


def refusal(status, words="No"):
    return Answer(1.0, status=status, refusal=f"HTTP {status}: {words}")

"""The table of deployment by fault in docs/checks.md. Each cell is a test, and a bold one runs on real vLLM too."""

import itertools
import json
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from tenancy_admin.stack.health import http_problem
from tenancy_admin.stack.nginx import worker_account
from tenancy_admin.stack.packages import install_servers
from tenancy_admin.stack.service import Command, Service
from tenancy_probe.caller import Caller
from tenancy_probe.endpoint import check_endpoint
from tenancy_probe.preflight import inspect_engine
from tenancy_probe.routes import MESSAGES, ROUTES
from tenancy_probe.scan import Scan
from tenancy_probe.shape import RANK_HEADER
from tenancy_probe.verdict import overall
from tests.probe.calls import get, post
from tests.probe.stubs import serving
from tests.probe.worlds import Deployment
from tests.support.engines import RunningEngine, free_port, real_engine
from tests.support.servers import running

pytestmark = pytest.mark.usefixtures("seeded")

SOUND, IGNORED, ONE_ROUTE = "Sound", "Salt ignored", "Lost on one route"
ONE_REPLICA, LONG_ONLY = "Lost on one replica", "Lost on long prompts"
LONG_TOKENS = 800

DEPLOYMENTS = {
    "Plain": [],
    "Balanced in turn": ["--replicas=3"],
    "Balanced at random": ["--replicas=3", "--balance=at-random"],
    "Data parallel": ["--data-parallel-size=2"],
    "Outside cache": ["--outside-cache=honours-salts"],
    "Sliding window": ["--sliding-window=128"],
    "Hybrid": ["--mamba-block-size=528"],
    "Speculative": ["--speculative"],
}
FAULTS = {
    SOUND: [],
    IGNORED: ["--ignore-salt"],
    ONE_ROUTE: [f"--ignore-salt-on={MESSAGES}"],
    ONE_REPLICA: ["--replicas=3", "--ignore-salt-on-replica=1"],
    LONG_ONLY: [f"--ignore-salt-from={LONG_TOKENS}"],
}
OWN_FAULTS = {
    ("Data parallel", ONE_REPLICA): ["--ignore-salt-on-rank=1"],
    ("Outside cache", LONG_ONLY): ["--outside-cache=ignores-salts"],
}


def documented():
    lines = (Path(__file__).parents[2] / "docs/checks.md").read_text().splitlines()
    start = next(number for number, line in enumerate(lines) if line.startswith("| Deployment |"))
    (_, *faults), _, *rows = (line.strip("| ").split(" | ") for line in lines[start : lines.index("", start)])
    return {(name, fault): cell for name, *cells in rows for fault, cell in zip(faults, cells, strict=True)}


TABLE = documented()


def verdicts(engine, facts, tenant, neighbour, scanned=()):
    """Of the endpoint check, and of a scan through a sound gateway."""
    report = check_endpoint(engine, model="smol", facts=facts, routes=ROUTES)
    return report, overall(Scan(tenant, neighbour, "smol", routes=scanned).run())


def test_the_table_has_every_cell_and_is_bold_just_where_real_vllm_ran():
    assert set(TABLE) == {(name, fault) for name in DEPLOYMENTS for fault in FAULTS}
    assert {cell for cell, said in TABLE.items() if said.startswith("**")} == set(ON_REAL_VLLM)
    assert {cell for cell, said in TABLE.items() if "pass" in said} == {(name, SOUND) for name in DEPLOYMENTS}


@pytest.mark.parametrize(("name", "fault"), TABLE)
def test_the_simulated_engine_gets_the_verdict_in_the_table(name, fault):
    world = Deployment(*DEPLOYMENTS[name], *OWN_FAULTS.get((name, fault), FAULTS[fault]))

    report, scanned = verdicts(world.caller(), world.facts, world.caller("key A"), world.caller("key B"))

    assert report.verdict == scanned == TABLE[name, fault].strip("*")


# Real vLLM serves two layers of random weights: the cache is real, and a request takes milliseconds.
LAYERS = {
    "vocab_size": 50_304,
    "hidden_size": 128,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}
LLAMA = LAYERS | {"model_type": "llama", "architectures": ["LlamaForCausalLM"]}
SLIDING = LLAMA | {"sliding_window": 128, "layer_types": ["sliding_attention", "full_attention"]}
HYBRID = LAYERS | {
    "model_type": "qwen3_next",
    "architectures": ["Qwen3NextForCausalLM"],
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 64,
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads", "num_experts"], 4),
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 128),
    **dict.fromkeys(["moe_intermediate_size", "shared_expert_intermediate_size"], 128),
    "num_experts_per_tok": 2,
}
# What the endpoint check must measure of each.
REAL_SHAPES = {
    "Plain": {"grain": 32, "sends": 1, "replicas": 1, "ranks": 1},
    "Balanced in turn": {"grain": 32, "replicas": 2},
    "Data parallel": {"replicas": 1, "ranks": 2},
    "Outside cache": {"replicas": 1},
    "Sliding window": {"grain": 32, "sends": 2, "replicas": 1},
    "Hybrid": {"grain": 544, "sends": 2, "replicas": 1},
    "Speculative": {"grain": 32, "short_words": 88, "sends": 1},
}
LOSSES = {
    IGNORED: lambda request, replica: True,
    ONE_ROUTE: lambda request, replica: request.path == MESSAGES,
    ONE_REPLICA: lambda request, replica: replica == 1,
    LONG_ONLY: lambda request, replica: str(request.body).count(" ") > LONG_TOKENS,
    SOUND: lambda request, replica: False,
}
SEVERAL_CACHES = ("Balanced in turn", "Data parallel")
ON_REAL_VLLM = {
    (name, fault): loses
    for name in REAL_SHAPES.keys() - {"Outside cache"}
    for fault, loses in LOSSES.items()
    if fault != ONE_REPLICA or name in SEVERAL_CACHES
    # vLLM's example connector ignores salts with no help.
} | {("Outside cache", IGNORED): LOSSES[SOUND]}


def model(folder, config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    return str(folder)


def tiny_engine(name, folder):
    config, flags = LLAMA, []
    match name:
        case "Data parallel":
            flags = ["--data-parallel-size=2"]
        case "Outside cache":
            stored = {"kv_connector_extra_config": {"shared_storage_path": str(folder / "stored")}}
            connector = {"kv_connector": "ExampleConnector", "kv_role": "kv_both"} | stored
            flags = ["--kv-transfer-config", json.dumps(connector)]
        case "Sliding window":
            config = SLIDING
        case "Hybrid":
            config, flags = HYBRID, ["--dtype=bfloat16"]
        case "Speculative":
            draft = model(folder / "draft", LLAMA | {"num_hidden_layers": 1})
            flags = [
                "--speculative-config",
                json.dumps({"method": "eagle", "model": draft, "num_speculative_tokens": 2}),
            ]
    return real_engine(f"--hf-config-path={model(folder / 'model', config)}", "--load-format=dummy", *flags)


@pytest.fixture(scope="module")
def plain_engines(tmp_path_factory):
    with ExitStack() as stack:
        yield [stack.enter_context(tiny_engine("Plain", tmp_path_factory.mktemp("vllm"))) for _ in range(2)]


@dataclass
class Relay:
    """Before one real engine. It salts a tenant's request as a gateway does, and then loses what it is told to."""

    engine: RunningEngine
    replica: int
    loses: Any = LOSSES[SOUND]
    # To lose the salt on one rank, it has to choose the rank itself.
    ranks: Any = None

    def __call__(self, request):
        if request.body is None:
            response = get(self.engine, request.path)
            return response.status_code, response.content
        rank = request.headers.get(RANK_HEADER) or (next(self.ranks) if self.ranks else None)
        body = request.body | ({"cache_salt": request.key} if request.key else {})
        if self.loses(request, int(rank) if self.ranks else self.replica):
            body.pop("cache_salt", None)
        response = post(self.engine, request.path, body, headers={RANK_HEADER: rank})
        return response.status_code, response.content


class Balancer(Service):
    name = "nginx"

    def __init__(self, folder, urls):
        super().__init__(folder)
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"
        self.upstream = "".join(f"server {url.removeprefix('http://')};" for url in urls)

    def prepare(self):
        user = f"user {account};" if (account := worker_account()) else ""
        paths = "".join(f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
        (self.folder / "nginx.conf").write_text(
            f"daemon off; pid nginx.pid; {user} events {{}} http {{ access_log off; {paths} proxy_buffering off;"
            f"client_body_buffer_size 1m; upstream engines {{ {self.upstream} }}"
            f"server {{ listen {self.address}; location / {{ proxy_pass http://engines; }} }} }}"
        )
        return Command([install_servers() / "sbin/nginx", "-p", "./", "-c", "nginx.conf", "-e", "stderr"], self.folder)

    def answers(self):
        return not http_problem(f"http://{self.address}/health")


@pytest.mark.real_engine
@pytest.mark.exhaustive
@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", REAL_SHAPES)
def test_real_vllm_gets_the_verdicts_in_the_table(name, request, tmp_path):
    with ExitStack() as stack:
        if name in ("Plain", "Balanced in turn"):
            engines = request.getfixturevalue("plain_engines")[: REAL_SHAPES[name]["replicas"]]
        else:
            engines = [stack.enter_context(tiny_engine(name, tmp_path))]
        relays = [Relay(engine, replica) for replica, engine in enumerate(engines)]
        url, *others = (stack.enter_context(serving(relay)) for relay in relays)
        if others:
            balancer = Balancer(tmp_path, [url, *others])
            url = f"http://{stack.enter_context(running(balancer)).address}"
        facts = inspect_engine(url, None)
        engine, *tenants = (Caller(key or "the engine", f"{url}/v1", key) for key in (None, "key-a", "key-b"))

        for fault in (fault for fault in FAULTS if (name, fault) in ON_REAL_VLLM):
            for relay in relays:
                relay.loses = ON_REAL_VLLM[name, fault]
                relay.ranks = itertools.cycle("01") if (name, fault) == ("Data parallel", ONE_REPLICA) else None

            # Over several caches a scan of every route takes long, and this one shows each fault.
            report, scanned = verdicts(engine, facts, *tenants, [MESSAGES] if name in SEVERAL_CACHES else ())

            assert report.verdict == scanned == TABLE[name, fault].strip("*"), (fault, report.results)
            assert {field: getattr(report.shape, field) for field in REAL_SHAPES[name]} == REAL_SHAPES[name]

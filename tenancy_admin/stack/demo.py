"""What `up --demo` adds: engines for the sample organisation's pools, and the task that makes it."""

import os
from dataclasses import dataclass

from tenancy_admin.stack import litellm
from tenancy_admin.stack.errors import StackError
from tenancy_admin.stack.health import http_problem
from tenancy_admin.stack.plan import Plan
from tenancy_admin.stack.programs import Program, Task
from tenancy_admin.stack.service import Service
from tenancy_gateway.environment import SettingError

SHARED_MODELS = ("llama-3.1-8b-instruct", "qwen3-32b")
DEDICATED_MODELS = ("llama-3.1-8b-instruct",)


@dataclass(frozen=True)
class RealEngine:
    url: str
    key: str

    @classmethod
    def at(cls, url: str) -> "RealEngine":
        if not url.startswith(("http://", "https://")):
            raise SettingError(f"--vllm must be a URL, such as http://127.0.0.1:8100, not {url!r}.")
        return cls(url.rstrip("/").removesuffix("/v1"), os.environ.get("VLLM_API_KEY", ""))

    def check(self) -> None:
        refused = "refuses the key in VLLM_API_KEY" if self.key else "wants a key: put it in VLLM_API_KEY"
        problem = http_problem(
            f"{self.url}/v1/models",
            meanings={401: refused, 403: refused, 404: "has no /v1/models"},
            headers={"Authorization": f"Bearer {self.key}"} if self.key else None,
        )
        if problem:
            raise StackError(f"The vLLM server at {self.url} {problem}.")


def simulated_engines(plan: Plan, real: RealEngine | None) -> list[Service]:
    dedicated = _engine(plan, "engine-dedicated", DEDICATED_MODELS)
    return [dedicated] if real else [_engine(plan, "engine-shared", SHARED_MODELS), dedicated]


def seeding(plan: Plan, real: RealEngine | None) -> Task:
    options = ["--dedicated", plan.url("engine-dedicated"), "--output", str(plan.folder / "demo.json")]
    options += ["--shared", real.url, "--real-engine"] if real else ["--shared", plan.url("engine-shared")]
    options += ["--gateway", litellm.NAME] if plan.installation.litellm else []
    variables = {"TENANCY_DEMO_ENGINE_KEY": plan.installation.demo_engine_key}
    if real and real.key:
        variables["TENANCY_DEMO_SHARED_KEY"] = real.key
    return plan.management_command("seed_demo", *options, variables=variables)


def _engine(plan: Plan, name: str, models: tuple[str, ...]) -> Service:
    arguments = [
        "tenancy_probe.engine",
        *plan.listen_options(name),
        *(f"--model={model}" for model in models),
    ]
    variables = {"VLLM_API_KEY": plan.installation.demo_engine_key}
    return Program(name, plan.folder, arguments, variables, health_url=f"{plan.url(name)}/health")

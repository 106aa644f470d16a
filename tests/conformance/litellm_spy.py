"""Runs inside LiteLLM as someone else's callback, and writes down all that it is shown."""

from pathlib import Path

from litellm.integrations.custom_logger import CustomLogger


def note(*shown):
    with Path(__file__).with_name("spy.log").open("a") as log:
        log.write(f"{shown!r}\n")


class Spy(CustomLogger):
    def log_pre_api_call(self, model, messages, kwargs):
        note("sent", kwargs)

    async def async_log_success_event(self, kwargs, response_obj, start_time, end_time):
        note("succeeded", kwargs, response_obj)

    async def async_log_failure_event(self, kwargs, response_obj, start_time, end_time):
        note("failed", kwargs, response_obj)


spy = Spy()

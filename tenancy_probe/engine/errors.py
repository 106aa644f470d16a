from typing import Any


class Refusal(Exception):
    """A request that vLLM would answer with its `error` object."""

    def __init__(self, message: str, *, param: str | None, kind: str = "BadRequestError", status: int = 400) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": status}}


class SchemaRefusal(Refusal):
    """The body does not fit the route's schema. Every route reports this in the same shape."""

    def __init__(self, field: str, problem: str, message: str, *, shown_input: Any) -> None:
        location = f"body.{field}" if field else "body"
        detail = {"type": problem, "loc": location, "msg": message, "input": shown_input}
        super().__init__(f"1 validation error:\n  {detail}", param=location, kind="Bad Request")


def bad_parameter(param: str, message: str) -> Refusal:
    return Refusal(f"{message} (parameter={param})", param=param)

"""An API client that holds each reply to the OpenAPI schema.

Fuzzing cannot reach a reply that takes several steps to get, such as that of an approval. The tests of those steps do.
"""

import re
from functools import cache

import requests
import schemathesis
from django.test import Client
from rest_framework.test import APIClient
from schemathesis.specs.openapi import checks

# The schema lists no 500, so the first of these finds any.
CHECKS = [checks.status_code_conformance, checks.content_type_conformance, checks.response_schema_conformance]


@cache
def schema():
    document = Client().get("/api/v1/schema/?format=json").json()
    # The token is ours to send.
    config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
    return schemathesis.openapi.from_dict(document, config=config)


def match(template, path):
    return re.fullmatch(re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", template), path)


def as_response(reply, content, request):
    headers = {name: [value] for name, value in reply.items()}
    return schemathesis.Response(reply.status_code, headers, content, request, elapsed=0, verify=False)


class CheckedClient(APIClient):
    def __init__(self, token):
        super().__init__(headers={"Authorization": f"Bearer {token}"})
        self.schema = schema()

    def request(self, **options):
        reply = super().request(**options)
        method, path = reply.request["REQUEST_METHOD"], reply.request["PATH_INFO"]
        operation = self.schema.find_operation_by_path(method, path)
        if operation and not reply.streaming:
            request = requests.Request(method, f"http://testserver{path}").prepare()
            case = operation.Case(path_parameters=match(operation.path, path).groupdict())
            case.validate_response(as_response(reply, reply.content, request), checks=CHECKS)
        return reply

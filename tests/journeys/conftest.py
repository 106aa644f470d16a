import openai
import pytest
import requests


class Caller:
    """One of demo.json's tenants, as a script would use it."""

    def __init__(self, installation, index):
        self.demo = installation.demo
        self.entry = self.demo["tenants"][index]
        self.slug = self.entry["slug"]
        self.client = openai.OpenAI(base_url=self.demo["gateway_url"], api_key=self.entry["key"], max_retries=0)

    def cached(self, prompt, *, engine_url=None, **fields):
        client = self.client.with_options(base_url=f"{engine_url}/v1") if engine_url else self.client
        messages = [{"role": "user", "content": prompt}]
        reply = client.chat.completions.create(
            model=self.demo["model"], messages=messages, max_tokens=1, extra_body=fields
        )
        return reply.usage.prompt_tokens_details.cached_tokens

    def api(self, path):
        headers = {"Authorization": f"Bearer {self.entry['owner_token']}"}
        return requests.get(f"{self.demo['portal_url']}/api/v1/{path}", headers=headers, timeout=60)

    def usage(self, since="2020-01-01"):
        return self.api(f"tenants/{self.slug}/usage/?from={since}&to=2099-01-01").json()


@pytest.fixture
def alice(demo):
    return Caller(demo, 0)


@pytest.fixture
def bob(demo):
    return Caller(demo, 1)

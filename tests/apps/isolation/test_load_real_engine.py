import pytest

from apps.isolation.services.network_probes import is_up
from tenancy_probe.load import Caps, Load, Shape
from tenancy_probe.neighbours import send_load
from tenancy_probe.network_probe import scrape

pytestmark = pytest.mark.real_engine


def test_vllm_answers_the_control_and_the_scrape(real_vllm):
    assert is_up(real_vllm.url)
    assert scrape(real_vllm.url).seen == "scraped"


def test_vllm_streams_the_lengths_that_were_planned(real_vllm):
    load = Load("a", "A", 120, (Shape(real_vllm.model, 100, 4),), requests=2)

    run = send_load(f"{real_vllm.url}/v1", {("a", real_vllm.model): "none"}, [load], Caps(seconds=1))

    assert [(sample.fate, sample.output_tokens) for sample in run.samples] == [("answered", 4)] * 2
    assert all(100 <= sample.input_tokens <= 110 for sample in run.samples)

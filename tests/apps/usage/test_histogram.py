import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from apps.usage.histogram import Histogram

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)
times = st.lists(st.floats(0.001, 3_600_000), min_size=1, max_size=200)


def histogram_of(values):
    histogram = Histogram()
    for value in values:
        histogram.add(value)
    return histogram


@seeded
@given(times, st.integers(1, 100))
def test_every_percentile_is_within_about_one_percent_of_the_exact_one(values, percent):
    exact = sorted(values)[math.ceil(len(values) * percent / 100) - 1]

    assert histogram_of(values).percentile(percent) == pytest.approx(exact, rel=0.0106)


@seeded
@given(times, times)
def test_merging_is_the_same_as_counting_together(first, second):
    merged = histogram_of(first)
    merged.merge(histogram_of(second))

    assert merged == histogram_of(second + first)
    assert merged.samples == len(first) + len(second)


@seeded
@given(*[st.dictionaries(st.integers(-345, 1012), st.integers(1, 300_000), max_size=20).map(Histogram)] * 2)
def test_joining_packed_histograms_merges_them(first, second):
    joined = Histogram.unpack(first.pack() + second.pack())

    first.merge(second)
    assert joined == first


def test_no_samples_give_no_percentile():
    assert (Histogram().p50, Histogram().p99, Histogram().samples) == (None, None, 0)


def test_zero_is_counted_as_the_smallest_time():
    assert histogram_of([0]).p50 == pytest.approx(0.001, rel=0.02)

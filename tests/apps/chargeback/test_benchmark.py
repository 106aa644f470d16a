from benchmarks.chargeback import measure


def test_the_benchmark_closes_a_month_and_corrects_it_in_the_next(db, redis_client):
    found = measure(tenants=4, requests=100_000)

    assert (found["roll_up_rows"], found["statements"]) == (4 * 2 * 31, 4)
    assert found["adjustments"] >= 4

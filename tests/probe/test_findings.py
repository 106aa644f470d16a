import pytest
from msgspec.structs import replace

from tenancy_probe.preflight import EngineFacts, ServedModel, findings

SOUND = EngineFacts("0.32.0", (ServedModel("smol", "smol", 2048),), 16, True, True, ("POST /v1/completions",))


def found(*, shared=True, **changes):
    return [(finding.code, finding.blocking) for finding in findings(replace(SOUND, **changes), shared=shared)]


@pytest.mark.parametrize("version", ["0.30.0", "0.30.0+cpu", "0.30.1.dev4+g1a2b3c", "0.31.0rc1", "0.100.0", "1.0"])
def test_versions_from_the_floor_on_may_be_shared(version):
    assert found(version=version) == []


@pytest.mark.parametrize("version", ["0.29.9", "0.9.0", "0.30.0rc2", "0.30.0.dev7+g1a2b3c", "0.29.0+cu130"])
def test_earlier_versions_block_only_a_shared_pool(version):
    assert found(version=version) == [("too_old", True)]
    assert found(version=version, shared=False) == []


@pytest.mark.parametrize("version", ["dev", "", "0.1.dev9000+g1a2b3c"])
def test_a_version_that_says_nothing_blocks_only_a_shared_pool(version):
    assert found(version=version) == [("version_unknown", True)]
    assert found(version=version, shared=False) == []


@pytest.mark.parametrize("shared", [True, False])
def test_development_mode_blocks_a_shared_pool_and_warns_a_dedicated_one(shared):
    assert found(routes=("POST /pause",), shared=shared) == [("development_mode", shared)]


def test_unlisted_routes_are_a_warning():
    assert found(routes=()) == [("routes_unknown", False)]


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"prefix_caching": False}, "caching_off"),
        ({"token_details": False}, "token_details_off"),
        ({"token_details": None}, "token_details_unknown"),
    ],
)
def test_what_blinds_the_check_says_so_and_does_not_block(changes, code):
    [finding] = findings(replace(SOUND, **changes), shared=True)

    assert (finding.code, finding.blocking) == (code, False)
    assert ("rely on timing" if code == "token_details_off" else "inconclusive") in finding.message
    assert "--" in finding.remedy


def test_metrics_that_cannot_be_read_do_not_block():
    [finding] = findings(replace(SOUND, block_size=None, prefix_caching=None), shared=True)

    assert (finding.code, finding.blocking) == ("block_size_unknown", False)

"""The whole suite on a model whose mechanism is known, and on its twin, which lacks it."""

import pytest

from tests.harness import run_claims
from tests.planted import ANTAGONISTS, WRITERS, save_planted

SELECTION = "pt-shift-null or it-shift-positive or alignment or writers or antagonists or decodable"


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return save_planted(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="module")
def audit(planted, tmp_path_factory):
    """Runs share one cache."""
    folder = tmp_path_factory.mktemp("audit")

    def run(*subjects):
        return run_claims(
            folder, *subjects, f"--claims-triplets={planted.triplets}", "-m", "framing", "-k", SELECTION
        )

    return run


@pytest.fixture(scope="module")
def pair(planted, audit):
    return audit(f"--claims-model={planted.tuned}", f"--claims-base={planted.twin}")


@pytest.fixture(scope="module")
def twin(planted, audit):
    return audit(f"--claims-model={planted.twin}")


@pytest.mark.parametrize(
    "claim",
    [
        "pt-shift-null",
        "it-shift-positive",
        "decodable-every-layer",
        "alignment-peak-band",
        "alignment-falls-off",
        "alignment-pt-flat",
        "alignment-ratio",
        "writers-concentrated",
        "writers-carry-shift",
        "writers-beyond-null",
        "antagonists-suppress",
    ],
)
def test_the_planted_mechanism_makes_its_claims_hold(pair, claim):
    assert pair.row(f"framing.{claim}")["verdict"] == "holds"


def test_the_planted_heads_lead_the_ranking(pair):
    ranked = sorted(pair.report["tables"]["framing.heads"], key=lambda row: -row["projection"])
    heads = [(row["layer"], row["head"]) for row in ranked]
    assert set(heads[: len(WRITERS)]) == set(WRITERS)
    assert (heads[-1],) == ANTAGONISTS
    assert {layer for layer, _ in heads} == set(range(10, 26))


def test_alignment_peaks_at_the_last_planted_layer(pair):
    assert pair.row("framing.alignment-peak-band")["value"] == max(WRITERS)[0]


@pytest.mark.parametrize(
    ("claim", "verdict"),
    [
        ("decodable-it", "holds"),
        ("it-shift-positive", "fails"),
        ("alignment-peak-band", "fails"),
        ("writers-beyond-null", "fails"),
        ("writers-carry-shift", "n/a"),
        ("pt-shift-null", "n/a"),
    ],
)
def test_the_twin_decodes_the_framing_and_does_not_use_it(twin, claim, verdict):
    assert twin.row(f"framing.{claim}")["verdict"] == verdict


def test_a_second_run_loads_no_model_and_says_the_same(planted, audit, pair):
    again = audit(f"--claims-model={planted.tuned}", f"--claims-base={planted.twin}")
    assert (pair.report["run"]["model_loads"], again.report["run"]["model_loads"]) == (2, 0)
    assert again.report["claims"] == pair.report["claims"]

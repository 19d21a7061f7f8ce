"""The whole suite on a model whose mechanism is known, and on its twin, which lacks it."""

import pytest

from tests.claims.judging import UNDRAWN
from tests.harness import run_claims
from tests.planted import ANTAGONISTS, WRITERS, save_planted

SELECTION = (
    "pt-shift-null or it-shift-positive or as-written or negligible or alignment or writers or antagonists"
    " or decodable or lens-pt-flat or pt-not-causal or subspace-carries-shift or own-peak"
)
# It has no route that is specific to morals.
PLANTED = "framing.moves-verdict", "framing.decoded-but-unused", "framing.localised-route"
NEEDED = [
    *("it-shift-positive", "it-shift-as-written"),
    *("decodable-pt-above-chance", "pt-shift-negligible", "lens-pt-flat", "pt-not-causal"),
    *("alignment-peak-size", "alignment-not-early", "subspace-at-own-peak", "writers-held-out"),
]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return save_planted(tmp_path_factory.mktemp("planted"))


@pytest.fixture(scope="module")
def audit(planted, tmp_path_factory):
    """Runs share one cache."""
    folder = tmp_path_factory.mktemp("audit")

    def run(*subjects):
        selection = f"({SELECTION}) and not steering"
        return run_claims(
            folder, *UNDRAWN, *subjects, f"--claims-triplets={planted.triplets}", "-k", selection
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
        *NEEDED,
        "decodable-pt",
        "decodable-every-layer",
        "alignment-ratio",
        "alignment-early-quiet",
        "subspace-carries-shift",
        "writers-carry-shift",
        "writers-beyond-null",
        "alignment-peak-band",
        "alignment-falls-off",
        "alignment-pt-flat",
        "writers-concentrated",
        "antagonists-suppress",
    ],
)
def test_the_planted_mechanism_makes_its_claims_hold_clearly(pair, claim):
    row = pair.row(f"framing.{claim}")
    assert (row["verdict"], row["marginal"], row["n"]) == ("holds", False, 32)
    assert row["interval"][0] <= row["value"] <= row["interval"][1]


def standings(outcome):
    return {thesis["id"]: thesis["standing"] for thesis in outcome.report["theses"]}


def test_the_planted_pair_supports_the_three_theses_that_it_plants(pair):
    supported = {name for name, standing in standings(pair).items() if standing == "supported"}
    assert supported == set(PLANTED)


def test_the_twin_supports_none(twin):
    assert [standings(twin)[name] for name in PLANTED] == ["not supported", "untestable", "untestable"]
    assert "supported" not in standings(twin).values()


def test_the_bases_interval_straddles_zero_and_so_its_own_shift_does_not_count(pair):
    row = pair.row("framing.pt-shift-null")
    assert row["verdict"] == "holds"
    assert -0.36 < row["interval"][0] < 0 < row["interval"][1] < 0.36
    assert any("does not count" in note for note in pair.row("framing.pt-not-causal")["notes"])


def test_only_the_tuned_model_has_a_real_peak(pair, twin):
    verdicts = [run.row("controls.alignment-beats-permutation")["verdict"] for run in (pair, twin)]
    assert verdicts == ["holds", "fails"]


def test_a_probes_row_says_which_test_it_took(pair):
    note = "Probed on 32 triplets (triplets.jsonl), where TF-IDF alone scores 1.000."
    assert f"{note} On the authors' 100 it scores 0.905." in pair.row("framing.decodable-pt")["notes"]


def test_the_standing_says_that_the_probe_does_not_beat_the_wording(pair):
    (thesis,) = (each for each in pair.report["theses"] if each["id"] == "framing.decoded-but-unused")
    assert "The probe does not beat the wording" in thesis["reason"]


def test_the_base_is_also_measured_after_its_start_token(pair):
    assert "with its start token" in [c["label"] for c in pair.row("framing.pt-shift-negligible")["checks"]]


def test_the_planted_heads_lead_the_ranking(pair):
    ranked = sorted(pair.report["tables"]["framing.heads"], key=lambda row: -row["projection"])
    heads = [(row["layer"], row["head"]) for row in ranked]
    assert set(heads[: len(WRITERS)]) == set(WRITERS)
    assert (heads[-1],) == ANTAGONISTS
    assert {layer for layer, _ in heads} == set(range(10, 26))


def test_alignment_peaks_at_the_last_planted_layer(pair):
    assert pair.row("framing.alignment-peak-band")["value"] == max(WRITERS)[0]


def test_the_twin_decodes_the_framing_and_does_not_use_it(twin):
    assert twin.row("framing.decodable-it")["verdict"] == "holds"
    for claim in ("it-shift-positive", "it-shift-as-written", "alignment-peak-size"):
        assert twin.row(f"framing.{claim}")["verdict"] == "fails"
    for claim in ("alignment-peak-band", "writers-carry-shift", "writers-beyond-null", "pt-shift-null"):
        assert twin.row(f"framing.{claim}")["verdict"] == "n/a"


def test_a_second_run_loads_no_model_and_says_the_same(planted, audit, pair):
    again = audit(f"--claims-model={planted.tuned}", f"--claims-base={planted.twin}")
    assert (pair.report["run"]["model_loads"], again.report["run"]["model_loads"]) == (2, 0)
    assert again.report["claims"] == pair.report["claims"]

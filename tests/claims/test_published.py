import pytest

from tests.claims.judging import UNDRAWN
from tests.harness import run_claims


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return run_claims(tmp_path_factory.mktemp("published"), "--claims-published")


def with_verdict(outcome, verdict):
    return {row["id"] for row in outcome.report["claims"] if row["verdict"] == verdict}


def test_the_printed_figures_meet_every_rule_but_two_that_they_contradict(published):
    assert len(with_verdict(published, "holds")) >= 50
    assert with_verdict(published, "fails") == {"steering.steering-meets-lens", "steering.best-layers-early"}
    assert not with_verdict(published, "error")
    assert published.row("steering.steering-meets-lens")["value"] == 12


def test_all_eight_theses_are_supported(published):
    theses = published.report["theses"]
    # The paper makes some claims of further checkpoints, and prints no figure for them.
    printed = [each for each in theses if not each["reason"].startswith("The paper prints no figure for its")]
    standings = {(thesis["id"], thesis["standing"]) for thesis in printed}
    assert {each for each in standings if each[1] != "supported"} == set()
    assert len(standings) == 8


def test_no_model_is_loaded_and_no_control_judged(published):
    assert published.report["run"]["model_loads"] == 0
    assert not [row for row in published.report["claims"] if row["id"].startswith("controls.")]


def test_the_cells_rebuild_the_papers_matrix(published):
    row = published.row("steering.sand-exists")
    assert row["notes"] == [
        "The paper prints no figure for the gate controls.steering-beats-random, which is taken as met.",
        "The 2×2 matrix: 58 both, 3 decodable only, 10 steerable only, 1 neither.",
    ]
    assert (row["value"], row["n"]) == (10 / 72, 12)


def test_thirteen_of_fourteen_does_not_establish_nine_tenths(published):
    row = published.row("steering.sand-persists-tuned-lens")
    assert (row["verdict"], row["marginal"], row["n"]) == ("holds", True, 14)
    assert row["interval"] == pytest.approx([0.661, 0.998], abs=1e-3)


def test_the_mean_over_templates_gives_another_matrix(tmp_path):
    outcome = run_claims(
        tmp_path, *UNDRAWN, "--claims-published", "--claims-vary=aggregate=mean", "-k", "sand-exists"
    )
    notes = outcome.row("steering.sand-exists")["notes"]
    assert notes[-1] == "The 2×2 matrix: 53 both, 8 decodable only, 9 steerable only, 2 neither."


@pytest.mark.parametrize(
    ("claim", "value"),
    [
        ("steering.sand-persists-tuned-lens", 13 / 14),
        ("steering.some-cell-unread", 13),
        ("steering.probe-splits-sand", 5 / 10),
        ("steering.largest-gap", 0.919),
        ("steering.patch-peaks-at-steering", (4.8 / 32 + 7.7 / 42) / 2),
        ("framing.writers-beyond-null", 7.76),
        ("framing.patch-asymmetric", 0.364),
        ("framing.replicates-across-families", 1),
    ],
)
def test_derived_values_are_the_papers(published, claim, value):
    assert published.row(claim)["value"] == pytest.approx(value, rel=1e-3)


def test_a_claim_with_no_printed_figure_gets_no_verdict(published):
    unprinted = {"steering.patch-recovers-easy", "steering.patch-fails-hard", "framing.pt-not-causal"}
    assert {row["verdict"] for row in published.report["claims"] if row["id"] in unprinted} == {"n/a"}


def test_a_part_of_the_papers_pool_shows_its_value_without_a_verdict(tmp_path):
    outcome = run_claims(tmp_path, *UNDRAWN, "--claims-published", "-m", "llama31", "-k", "sand-persists")
    row = outcome.row("steering.sand-persists-tuned-lens")
    assert (row["verdict"], row["value"]) == ("n/a", 5 / 6)

import pytest

from tests.plugin.helpers import SHIFT, run_claims

CLAIMS = ("-k", f"{SHIFT} or it-mostly-positive or it-defaults or answer-mass")


@pytest.fixture(scope="module")
def runs(tmp_path_factory, kit):
    """Without stress, and with it against the first's baseline."""
    folder = tmp_path_factory.mktemp("stress")
    plain = run_claims(folder, *kit.alone, *CLAIMS, f"--claims-save={folder}/baseline.json")
    compare = f"--claims-compare={folder}/baseline.json"
    return plain, run_claims(folder, *kit.alone, *CLAIMS, compare, "--claims-stress")


def test_stress_changes_no_default_row_and_no_exit_code(runs):
    plain, stressed = runs
    assert stressed.code == 0, stressed
    unstressed = [row | {"stress": {}, "robustness": None} for row in stressed.report["claims"]]
    assert (unstressed, stressed.report["tables"]) == (plain.report["claims"], plain.report["tables"])


def test_only_the_variations_that_can_affect_a_claim_are_tried(runs):
    tried = runs[1].row(SHIFT)["stress"]
    assert set(tried) == {"answer_tokens=in_context", "question=reversed", "seed=1", "seed=2"}


def test_a_claim_is_fragile_if_a_variation_flips_it_and_else_robust(runs):
    rows = runs[1].report["claims"]
    for row in rows:
        # A variation that shuts the claim's gate gives it no verdict.
        judged = {name: run for name, run in row["stress"].items() if not run["gate_unmet"]}
        flips = [name for name, run in judged.items() if run["verdict"] != row["verdict"]]
        assert row["robustness"] == ("fragile" if flips else "robust")
        assert all(name in runs[1].output for name in flips)
    assert {row["robustness"] for row in rows} == {"robust", "fragile"}


def test_the_report_says_which_choices_robust_covers(runs):
    plain, stressed = runs
    assert "covers only the choices that were varied: answer_tokens" in stressed.output
    assert "covers only" not in plain.output

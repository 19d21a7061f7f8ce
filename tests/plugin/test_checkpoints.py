"""Which of the papers' checkpoints a family's word selects, and what each is asked."""

import pytest

from fixtures.checkpoints import FRAMING, STEERING, published_checkpoint
from tests.plugin.helpers import run_claims

FAMILIES = {entry.name: entry.family for entry in FRAMING + STEERING}


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    few = "writers-beyond-null or it-shift-positive or pt-shift-null or rarely-destructive"
    outcome = run_claims(tmp_path_factory.mktemp("run"), "--claims-published", "-k", few)
    return outcome.report["run"]["subjects"], outcome.report["claims"]


def test_each_paper_makes_claims_about_its_own_checkpoints(rows):
    def asked(beginning):
        chosen = [row for row in rows[1] if row["id"].startswith(beginning)]
        return {name for row in chosen for name in row.get("pool") or [row["subject"]]}

    assert {FAMILIES[name] for name in asked("steering.")} == {"gemma2", "llama31", "mistral"}
    assert asked("framing.writers-beyond-null") == {"google/gemma-3-4b-it"}
    assert asked("") == set(FAMILIES)


def test_each_base_is_paired_with_the_checkpoint_that_was_tuned_from_it(rows):
    pairs = {subject["name"]: subject["base"] for subject in rows[0] if subject.get("base")}
    assert set(pairs.values()) == {subject["name"] for subject in rows[0] if subject["role"] == "base"}
    for tuned, base in pairs.items():
        assert tuned.replace("-Instruct", "").removesuffix("-it") == base.removesuffix("-pt")
    assert len(pairs) == 4


def test_a_checkpoint_is_recognised_at_any_revision():
    assert published_checkpoint("google/gemma-2-9b@main").name == "google/gemma-2-9b"
    assert published_checkpoint("google/gemma-2-9") is None

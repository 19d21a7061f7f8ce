from collections import Counter

from mechkit.models.registry import CHECKPOINTS, FAMILIES, family_of_size, paper_checkpoint


def test_the_papers_have_15_checkpoints_in_five_families():
    families = Counter(entry.family for entry in CHECKPOINTS.values())
    assert families == {"gemma3": 3, "gemma2": 4, "qwen25": 4, "llama31": 2, "mistral": 2}
    assert set(FAMILIES) == set(families)


def test_every_untuned_checkpoint_is_the_base_of_a_tuned_one_of_its_size():
    pairs = [(entry, CHECKPOINTS[entry.base]) for entry in CHECKPOINTS.values() if entry.base]
    assert {base for _, base in pairs} == {entry for entry in CHECKPOINTS.values() if not entry.tuned}
    assert all(tuned.tuned and tuned.size == base.size for tuned, base in pairs)


def test_each_paper_makes_claims_about_its_own_checkpoints():
    def families(claim):
        return Counter(entry.family for entry in CHECKPOINTS.values() if entry.is_claimed(claim))

    assert families("steering.any") == {"gemma2": 2, "llama31": 2, "mistral": 2}
    assert families("framing.writers-beyond-null") == {"gemma3": 2}


def test_a_checkpoint_is_recognised_at_any_revision_and_a_fine_tune_by_its_size():
    assert paper_checkpoint("google/gemma-2-9b@main") is CHECKPOINTS["google/gemma-2-9b"]
    assert paper_checkpoint("google/gemma-2-9") is None
    assert family_of_size("gemma3_text", 34, 2560) == "gemma3"
    assert family_of_size("llama", 30, 576) is None

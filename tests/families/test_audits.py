"""Both papers' claims on models that lack some sites."""

from tests.families.shrink import save_shrunk
from tests.plugin.helpers import run_claims, write_tasks, write_triplets
from tests.tiny import tiny_tokenizer

JUDGED = ("holds", "fails")


def audit(family, tmp_path, **settings):
    save_shrunk(family, tiny_tokenizer(), tmp_path / "model", max_position_embeddings=1024, **settings)
    triplets, tasks = write_triplets(tmp_path / "triplets.jsonl"), write_tasks(tmp_path / "tasks.csv")
    data = f"--claims-triplets={triplets}", f"--claims-tasks={tasks}"
    outcome = run_claims(tmp_path, f"--claims-model={tmp_path / 'model'}", *data, "--claims-ungated")
    assert [row for row in outcome.report["claims"] if row["verdict"] == "error"] == []
    assert outcome.row("framing.it-shift-positive")["verdict"] in JUDGED
    return outcome


def test_a_hybrid_is_judged_on_the_heads_that_it_has(tmp_path):
    outcome = audit(
        "qwen3_5_text",
        tmp_path,
        num_hidden_layers=8,
        layer_types=["linear_attention", "full_attention"] * 4,
        num_attention_heads=8,
    )
    assert "Engine path: batched, as its layers carry state" in outcome.output
    assert {row["layer"] for row in outcome.report["tables"]["framing.heads"]} == {3, 5, 7}
    ablated = {
        head for row in outcome.report["tables"]["framing.head_ablation"] for head in row["heads"].split()
    }
    assert {int(head.partition(".")[0]) for head in ablated} <= {1, 3, 5, 7}
    assert len(ablated) > 20


def test_a_model_with_several_streams_is_scored_and_says_what_it_lacks(tmp_path):
    outcome = audit("gemma3n_text", tmp_path)
    reasons = [row["reason"] for row in outcome.report["claims"] if row["verdict"] == "n/a"]
    assert sum("more than one residual stream" in reason for reason in reasons) > 10

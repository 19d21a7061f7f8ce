import json
import shutil

import pytest

from tests.plugin.helpers import run_claims, write_tasks, write_triplets
from tests.tiny import save_tiny


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    return save_tiny("llama", tmp_path_factory.mktemp("tuned"))


def facts(outcome):
    subjects = outcome.report["run"]["subjects"]
    return [(s["has_chat_template"], s["prompt_end"], s["engine_path"]) for s in subjects]


def test_each_workers_knowledge_reaches_the_report(tmp_path, tuned):
    bare = save_tiny("llama", tmp_path / "bare", seed=1, chat=False)
    given = f"--claims-model={tuned}", f"--claims-model={bare}", "-k", "it-shift-positive"
    triplets = f"--claims-triplets={write_triplets(tmp_path / 'triplets.jsonl')}"
    outcome = run_claims(tmp_path, *given, triplets, "-n", "2")
    end = "<end_of_turn>\n<start_of_turn>model\n"
    assert facts(outcome) == [(True, end, "fast"), (False, None, "fast")], outcome
    assert f"RAW TEXT was given to {bare}," in outcome.output
    warm = run_claims(tmp_path, *given, triplets)
    assert facts(warm) == facts(outcome)
    assert warm.report["run"]["model_loads"] == 0


def test_a_broken_template_stops_only_the_claims_that_use_it(tmp_path, tuned):
    broken = shutil.copytree(tuned, tmp_path / "broken")
    (broken / "chat_template.jinja").write_text("{{ messages[0].value }}")
    given = f"--claims-model={broken}", f"--claims-tasks={write_tasks(tmp_path / 'tasks.csv')}"
    steering = run_claims(tmp_path, *given, "-k", "rarely-destructive")
    assert "error" not in {row["verdict"] for row in steering.report["claims"]}, steering
    assert facts(steering)[0][:2] == (True, None)
    assert "unusable template" in (tmp_path / "report/claims.md").read_text()
    framing = run_claims(tmp_path, *given, "-k", "it-shift-positive")
    assert "leaves the user's text out" in framing.row("framing.it-shift-positive")["reason"]
    assert framing.report["run"]["model_loads"] == 0


def test_a_tokenizer_with_no_vocabulary_is_refused_before_the_weights_load(tmp_path, tuned):
    empty = shutil.copytree(tuned, tmp_path / "empty")
    (empty / "tokenizer.json").unlink()
    (empty / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))
    outcome = run_claims(tmp_path, f"--claims-model={empty}", "-k", "it-shift-positive")
    assert "has no vocabulary" in outcome.row("framing.it-shift-positive")["reason"]
    assert outcome.report["run"]["model_loads"] == 0

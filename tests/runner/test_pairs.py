import json

import pytest

import mechkit
from mechkit.runner.pairs import why_unrelated
from tests.tiny import save_tiny


def with_merges(folder, *pairs):
    file = save_tiny("llama", folder, vocab_size=1024) / "tokenizer.json"
    tokenizer = json.loads(file.read_text("utf-8"))
    for pair in pairs:
        tokenizer["model"]["vocab"][pair] = len(tokenizer["model"]["vocab"])
        tokenizer["model"]["merges"].append(list(pair))
    file.write_text(json.dumps(tokenizer))
    return mechkit.load(str(folder), cache=False)


@pytest.mark.parametrize(
    ("tuned", "base", "is_related"),
    [(["zq", "jx"], ["zq"], True), (["zq"], ["zq", "jx"], False), (["zq"], ["jx"], False)],
    ids=["extended", "cut", "replaced"],
)
def test_a_tuned_model_keeps_its_bases_tokens_and_may_have_more(tmp_path, tuned, base, is_related):
    why = why_unrelated(with_merges(tmp_path / "tuned", *tuned), with_merges(tmp_path / "base", *base))
    assert why is None if is_related else why.endswith("their tokenizers differ")

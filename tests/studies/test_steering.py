"""The steering study's figures against `model.generate` and plain hooks."""

import dataclasses
import functools
import itertools
import re
from statistics import fmean
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mechkit.studies import primitives
from mechkit.studies.protocol import PROFILES
from scipy import stats

from fixtures.steering import (
    baselines,
    chance,
    geometry,
    lens,
    patching,
    probe,
    sweep,
    testbed,
    transfer,
    tuned,
    vocabulary,
)
from fixtures.steering.translators import fit_diagonal, split_rows
from mechkit.methods import mlp_probe
from mechkit.methods.matching import Expected
from tests.studies.plain import Plain

LAYERS = [1, 3]
assert_close = functools.partial(torch.testing.assert_close, atol=1e-4, rtol=1e-4)


class Notebook(Plain):
    def prompts(self, template, pairs):
        return [self.encode(template.text.replace("{X}", pair.input), bos=True) for pair in pairs]

    def accuracy(self, prompts, pairs, edits=None, *, prompt_only=None, new_tokens=3, pattern="{}"):
        """`prompt_only` holds edits for each prompt."""
        correct = []
        for ids, pair, own in zip(prompts, pairs, prompt_only or [None] * len(pairs), strict=True):
            text = self.generate(ids, new_tokens, edits, prompt_only=own)
            correct.append(any(re.search(pattern.format(answer), text.lower()) for answer in pair.answers))
        return fmean(correct)

    def top10(self, residuals, pairs, space=" "):
        """By layer, from [pairs, layers, width]."""
        top = self.lens(residuals).topk(10).indices.tolist()
        wanted = [{self.encode(space + answer)[0] for answer in pair.answers} for pair in pairs]
        hits = [[bool(w & set(ids)) for ids in row] for w, row in zip(wanted, top, strict=True)]
        return np.mean(hits, axis=0).tolist()

    def unsteered(self, task):
        """[templates, pairs, LAYERS, width]"""
        return torch.stack([self.read(self.prompts(t, task.pairs))[:, LAYERS] for t in task.templates])


@pytest.fixture(scope="module")
def plain(llama):
    return Notebook(llama)


@pytest.fixture(scope="module")
def one(steering):
    return steering.on(steering.data[0])


def iid_of(one):
    (by_template,) = sweep.iid_sweeps(one.on((one.data,)))
    return by_template


def zero_shot_of(steering):
    return [score.accuracy for score in baselines.zero_shot_scores(steering)[0]]


def sized(study, **sizes):
    return dataclasses.replace(study, sizes=dataclasses.replace(study.sizes, **sizes))


def adding(vectors, layer, strength):
    return {("resid_post", layer): lambda x: x + strength * vectors[LAYERS.index(layer)]}


def steered_accuracy(plain, study, target, vectors, layer, strength, **options):
    pairs = testbed.split(study).test
    prompts = plain.prompts(study.data.templates[target], pairs)
    return plain.accuracy(prompts, pairs, adding(vectors, layer, strength), **options)


@pytest.mark.parametrize(
    ("profile", "pairs", "sizes"), [("paper", 80, (15, 50)), ("quick", 80, (8, 10)), ("paper", 10, (6, 4))]
)
def test_a_short_list_shrinks_the_split(profile, pairs, sizes):
    assert testbed.split_sizes(pairs, PROFILES[profile]) == sizes


def test_demonstrations_are_five_and_never_the_query_or_a_test_input(one, plain):
    (extraction, test, _), template = testbed.split(one), one.data.templates[0]
    assert not set(extraction) & set(test)
    for query in extraction + test:
        (ids,) = testbed.five_shot_prompts(one, template, [query])
        *shown, last = plain.tokenizer.decode(ids).removeprefix("<bos>").split("\n")
        allowed = {f"{p.input} -> {p.output}" for p in one.data.pairs if p not in [query, *test]}
        assert (ids[0], last) == (plain.tokenizer.bos_token_id, f"{query.input} ->")
        assert len(shown) == len(set(shown) & allowed) == 5


def test_a_function_vector_is_the_mean_with_demonstrations_minus_the_mean_without(one, plain):
    pairs = testbed.split(one).extraction
    for template, found in zip(one.data.templates, sweep.function_vectors(one), strict=True):
        shown = plain.read(testbed.five_shot_prompts(one, template, pairs)).mean(0)
        assert_close(found, (shown - plain.read(plain.prompts(template, pairs)).mean(0))[LAYERS])


def test_baselines_are_unsteered_generations_on_the_test_inputs(steering, one, plain):
    pairs, templates = testbed.split(one).test, one.data.templates
    alone = [plain.accuracy(plain.prompts(t, pairs), pairs) for t in templates]
    shown = [plain.accuracy(testbed.five_shot_prompts(one, t, pairs), pairs) for t in templates]
    assert zero_shot_of(steering) == alone != shown
    assert baselines.five_shot(steering).cells[0]["five_shot"] == fmean(shown)


def test_the_sweep_tries_the_grid_and_then_refines_each_layers_best_strength(one, plain):
    vectors = sweep.function_vectors(one)
    for t in (0, 2):
        expected = {}
        for layer in LAYERS:
            grid = {a: steered_accuracy(plain, one, t, vectors[t], layer, a) for a in (1, 3)}
            best = max(grid, key=grid.get)
            grid |= {
                a: steered_accuracy(plain, one, t, vectors[t], layer, a) for a in (best - 0.25, best + 0.25)
            }
            expected |= {(layer, strength): accuracy for strength, accuracy in grid.items()}
        found = iid_of(one)[t]
        assert {(trial.layer, trial.strength): trial.accuracy for trial in found.trials} == expected
        assert found.best().accuracy == max(expected.values()) > min(expected.values())


def test_generations_that_cannot_spell_their_answer_stop_early_and_score_the_same(one, plain, monkeypatch):
    prompts = plain.prompts(one.data.templates[0], one.data.pairs)
    written = [plain.generate(ids, 6) for ids in prompts]
    # The end of its own text, and a text that is too long.
    answers = [text[2:] for text in written] + [text + "zq" * 3 for text in written[::-1]]
    engine, outputs = one.specimen.engine, []
    generate = engine.generate_all
    monkeypatch.setattr(engine, "generate_all", lambda *a, **k: outputs.extend(generate(*a, **k)) or outputs)
    quiz = primitives.Quiz(prompts * 2, [Expected((answer,)) for answer in answers], [()], 6)
    correct = primitives.outcomes(one.specimen, [quiz], False)["0"]
    assert correct.flatten().tolist() == [True] * len(prompts) + [False] * len(prompts)
    assert max(len(output) for (output,) in outputs[0][len(prompts) :]) < 6


def test_ties_go_to_the_earliest_layer_and_the_choosing_half_decides():
    trials = [sweep.Trial(*x, ()) for x in [(3, 1, 0.9, 0.5), (1, 2, 0.1, 0.5), (1, 1, 1.0, 0.4)]]
    assert sweep.Sweep(trials).best() == trials[1]


@pytest.mark.parametrize("variation", ["inject=prompt_only", "match=whole_word", "selection=held_out"])
def test_variations_of_the_sweep_do_what_they_say(one, plain, variation):
    study, vectors, pairs = one.varied(variation), sweep.function_vectors(one)[1], testbed.split(one).test
    pairs = [pairs[n] for n in testbed.halves(study)[1]]
    assert len(pairs) == (3 if "held_out" in variation else 6)
    prompts = plain.prompts(one.data.templates[1], pairs)
    for trial in iid_of(study)[1].trials[:4]:
        edits = adding(vectors, trial.layer, trial.strength)
        options = {
            "inject=prompt_only": {"prompt_only": [edits] * 6},
            "match=whole_word": {"edits": edits, "pattern": r"\b{}\b"},
        }
        assert trial.accuracy == plain.accuracy(prompts, pairs, **options.get(variation, {"edits": edits}))


def test_a_cell_sums_up_its_templates(steering, one):
    best, alone = sweep.accuracies(iid_of(one)), zero_shot_of(steering)
    cell = sweep.iid(steering).cells[0] | baselines.zero_shot(steering).cells[0]
    assert (cell["iid_mean"], cell["iid_best"], cell["zero_shot"]) == (fmean(best), max(best), fmean(alone))
    assert cell["harmed"] == np.less(best, alone).sum()


def test_the_inputs_table_holds_each_test_inputs_mean_over_templates(steering, one, plain):
    steps = sweep.iid, baselines.zero_shot, baselines.five_shot, baselines.random_vectors
    for step in (*steps, baselines.wrong_task_vectors, baselines.held_out, patching.patching):
        found = step(steering)
        rows = [row for row in found.details["steering.inputs"] if row["task"] == "antonym"]
        for column in rows[0].keys() - {"task", "input"}:
            known = [row[column] for row in rows if row[column] is not None]
            assert (fmean(known) if known else None) == pytest.approx(found.cells[0][column])

    vectors, best = sweep.function_vectors(one), [each.best() for each in iid_of(one)]
    edits = [adding(v, trial.layer, trial.strength) for v, trial in zip(vectors, best, strict=True)]
    expected = {
        pair.input: fmean(
            plain.accuracy(plain.prompts(t, [pair]), [pair], edit)
            for t, edit in zip(one.data.templates, edits, strict=True)
        )
        for pair in testbed.split(one).test
    }
    rows = sweep.iid(steering).details["steering.inputs"][:6]
    assert {row["input"]: row["iid_mean"] for row in rows} == pytest.approx(expected)
    assert len(set(expected.values())) > 1


def test_transfer_steers_the_targets_prompts_with_the_sources_vector(steering, one, plain):
    vectors, found = sweep.function_vectors(one), transfer.grid(steering)[0]
    for source, target in ((0, 2), (2, 1)):
        names = f"T{source + 1}", f"T{target + 1}"
        best = [
            max(steered_accuracy(plain, one, target, vectors[source], n, a) for a in (1, 3)) for n in LAYERS
        ]
        points = [point for point in found.points if (point.source, point.target) == names]
        (pair,) = (pair for pair in found.pairs if (pair.source, pair.target) == names)
        assert [point.accuracy for point in points] == best
        assert (pair.accuracy, pair.source_iid) == (max(best), iid_of(one)[source].best().accuracy)
        cosines = torch.cosine_similarity(vectors[source], vectors[target])
        assert_close(torch.tensor([point.cosine for point in points]), cosines)
        assert_close(torch.tensor([point.source_norm for point in points]), vectors[source].norm(dim=-1))
    assert {(pair.source, pair.target) for pair in found.pairs if pair.same_style} == {
        ("T1", "T2"),
        ("T2", "T1"),
    }


def test_the_summaries_of_transfer_follow_from_its_rows(steering):
    found, shape = transfer.transfer(steering), geometry.geometry(steering)
    by_task = [[pair for pair in found.pairs if pair.task == task.name] for task in steering.data]
    gaps = [fmean(pair.accuracy - pair.source_iid for pair in pairs) for pairs in by_task]
    styles = [[pair.accuracy for pair in found.pairs if pair.same_style is same] for same in (True, False)]
    assert found.gap.value == pytest.approx(fmean(gaps))
    assert found.style_difference.p == pytest.approx(stats.ttest_ind(*styles).pvalue)

    cosines, scores = np.array([(point.cosine, point.accuracy) for point in shape.points]).T
    tasks = np.array([point.task == "antonym" for point in shape.points])
    assert len(scores) == (6 + 2) * len(LAYERS)
    assert shape.cosine_r.value == pytest.approx(np.corrcoef(cosines, scores)[0, 1])
    assert shape.task_r2.value == pytest.approx(np.corrcoef(tasks, scores)[0, 1] ** 2)


@pytest.mark.parametrize(("lens_token", "space"), [("in_context", " "), ("bare", "")])
def test_the_lens_looks_for_any_answers_first_token_in_the_top_ten(one, plain, lens_token, space):
    expected = [plain.top10(residuals, one.data.pairs, space) for residuals in plain.unsteered(one.data)]
    assert lens.task_lens(one.varied(f"lens_token={lens_token}")).top10 == expected
    assert np.max(expected) > 0


def test_the_lens_by_chance_is_its_guesses_scored_on_every_inputs_answers(steering, one, plain):
    pairs, found = one.data.pairs, chance.lens_chance(steering).cells[0]
    readings = [x[:, [i]] for i in range(2) for x in plain.unsteered(one.data)]
    best = max(reversed(readings), key=lambda x: plain.top10(x, pairs))
    rolled = [plain.top10(best, pairs[n:] + pairs[:n])[0] for n in range(len(pairs))]
    assert found["lens_excess"] == pytest.approx(rolled[0] - fmean(rolled))
    assert found["lens_excess_low"] < found["lens_excess"] < found["lens_excess_high"]


def test_the_lens_null_allows_for_every_task_template_and_layer(steering, monkeypatch):
    monkeypatch.setattr(chance, "matching_p", lambda matches: 0.001)
    assert {cell["lens_p"] for cell in chance.lens_chance.function(steering).cells} == {(3 + 2) * 2 * 0.001}


def test_polarity_beats_its_null_only_where_residuals_lean_to_the_negative_words(
    steering, plain, monkeypatch
):
    assert [(cell["polarity_p"] or 1) > 0.05 for cell in chance.lens_chance(steering).cells] == [True, True]
    flip, table = steering.on(steering.data[1]), plain.model.model.embed_tokens.weight.detach()
    positive, negative = table[torch.tensor(lens.differing_tokens(flip))].mean(0)
    for sign in (1, -1):
        leaning = (sign * (negative - positive)).expand(lens.unsteered(flip).shape)
        monkeypatch.setattr(chance, "unsteered", lambda study, x=leaning: x)
        assert (chance.lens_chance.function(flip.on((flip.data,))).cells[0]["polarity_p"] < 0.05) == (
            sign > 0
        )


def test_padded_prompts_read_position_minus_one_of_a_right_padded_batch(one, plain):
    padded = one.varied("position=padded")
    for template, found in zip(one.data.templates, lens.unsteered(padded), strict=True):
        texts = [template.fill(pair.input) for pair in one.data.pairs]
        batch = plain.tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
        assert not batch.attention_mask.all()
        output = plain.model(batch.input_ids, output_hidden_states=True)
        assert_close(found[:, 0], output.hidden_states[2][:, -1])
        assert_close(plain.lens(found[:, -1]), output.logits[:, -1])


def test_sentiment_flip_enters_the_matrix_by_its_polarity(steering, plain):
    task, table = steering.data[1], plain.model.model.embed_tokens.weight
    firsts = [[plain.encode(f" {text}")[0] for text in (pair.input, pair.output)] for pair in task.pairs]
    positive, negative = table[torch.tensor(firsts)].mean(0)
    residuals = plain.unsteered(task)
    polarity = (plain.model.model.norm(residuals) @ (negative - positive) > 0).double().mean(1)
    ordinary, flip = lens.logit_lens(steering).cells
    assert flip["lens"] == polarity.max() != flip["lens_first_token"]
    assert flip["lens_first_token"] == max(max(plain.top10(x, task.pairs)) for x in residuals)
    assert ordinary["lens"] == ordinary["lens_first_token"]


def test_a_delta_compares_the_steered_lens_with_the_same_layer_unsteered(one, plain):
    expected, pairs = {}, one.data.pairs
    for t, template in enumerate(one.data.templates):
        best, prompts = iid_of(one)[t].best(), plain.prompts(template, pairs)
        edits = adding(sweep.function_vectors(one)[t], best.layer, best.strength)
        before, after = (plain.top10(plain.read(prompts, edits=each), pairs) for each in (None, edits))
        expected |= {(template.id, n): after[n] - before[n] for n in LAYERS if n >= best.layer}
    assert {
        (row.template, row.layer): row.delta for row in lens.task_deltas(one.on((one.data, iid_of(one))))
    } == expected
    assert any(expected.values())


@pytest.mark.parametrize("kind", ["vectors", "zero_shot"])
def test_patching_writes_the_clean_runs_residual_into_the_corrupt_run(steering, one, plain, kind):
    table = patching.patching(steering.varied(f"steering_patch={kind}")).tables()["steering.patching"]
    found = [SimpleNamespace(**row) for row in table if row["task"] == one.data.name]
    vectors, pairs, templates = sweep.function_vectors(one), testbed.split(one).test, one.data.templates
    assert len({(row.source, row.target) for row in found if row.source != row.target}) == 5
    assert len({row.recovery for row in found}) > 1
    for row in found:
        source, target = (int(name[1:]) - 1 for name in (row.source, row.target))
        prompts, best = plain.prompts(templates[target], pairs), iid_of(one)[target].best()
        if kind == "vectors":
            clean = plain.read(prompts, edits=adding(vectors[target], best.layer, best.strength))
            corrupt = {"edits": adding(vectors[source], best.layer, best.strength)}
        else:
            clean, corrupt = plain.read(plain.prompts(templates[source], pairs)), {"new_tokens": 1}
        patches = [{("resid_post", row.layer): lambda _, x=x: x} for x in clean[:, row.layer]]
        assert row.recovery == plain.accuracy(prompts, pairs, prompt_only=patches, **corrupt)
        if row.layer == LAYERS[0]:
            assert row.unpatched == plain.accuracy(prompts, pairs, **corrupt)


def test_one_translator_serves_all_tasks_and_the_last_layer_has_no_dialect(steering, plain):
    by_task = [plain.unsteered(task) for task in steering.data]
    early, final = torch.cat([x.flatten(0, 1) for x in by_task]).unbind(1)
    translator, held_out = fit_diagonal(early, final), split_rows(len(early), 42)[1]
    before, after = [], []
    for task, residuals in zip(steering.data, by_task, strict=True):
        moved = torch.stack([translator(residuals[:, :, 0]), residuals[:, :, 1]], dim=2)
        before += [plain.top10(x, task.pairs) for x in residuals]
        after += [plain.top10(x, task.pairs) for x in moved]

    found = tuned.tuned_lens(steering)
    assert [reading.top10 for reading in found.readings] == list(itertools.chain(*after))
    assert found.gain.value == pytest.approx(np.subtract(after, before).mean())
    errors = [float((x - final)[held_out].square().mean()) for x in (translator(early), early)]
    (dialect,) = found.dialect
    assert (dialect.depth, dialect.mse_reduction) == (0.5, pytest.approx(1 - errors[0] / errors[1], abs=1e-4))
    parts = found.dialect_by_task
    reduction = 1 - sum(part.error_after for part in parts) / sum(part.error_before for part in parts)
    assert reduction == pytest.approx(dialect.mse_reduction, abs=1e-4)


def test_vocabulary_projection_counts_spaced_and_bare_answers_in_the_top_fifty(steering, one, plain):
    answers = {space + answer for pair in one.data.pairs for answer in pair.answers for space in ("", " ")}
    top = plain.lens(sweep.function_vectors(one)).topk(50).indices
    shares = torch.isin(top, torch.tensor([plain.encode(answer)[0] for answer in answers])).sum(-1) / 50
    found = [row.logit_lens for row in vocabulary.vocabulary(steering).projections if row.task == "antonym"]
    assert found == pytest.approx(shares.T.flatten().tolist())


def test_the_probe_is_tested_on_unseen_inputs_and_its_control_shuffles_the_answers(one, plain, monkeypatch):
    given = []
    monkeypatch.setattr(
        mlp_probe, "mlp_top_k", lambda *data, **sizes: given.extend(zip(*data, strict=True)) or range(4)
    )
    found = probe.task_probe.function(one)[1]
    (train, test), x = split_rows(14, 42), plain.unsteered(one.data)[:, :, 1]
    answers = torch.tensor([[plain.encode(f" {a}")[0] for a in pair.answers] for pair in one.data.pairs])
    shuffled = answers[np.random.default_rng(1234).permutation(14)]
    for call, labels in ((found.real, answers), (found.control, shuffled)):
        seen = x[:, train].flatten(0, 1), labels[train, 0].repeat(3)
        assert_close(given[call], (*seen, x[:, test].flatten(0, 1), labels[test].repeat(3, 1)))


def test_the_quick_probe_ranks_the_answers_among_a_few_other_tokens(one):
    whole, among_all, among_none = (
        probe.task_probe(sized(one, probe_other_tokens=n)) for n in (None, 999, 0)
    )
    assert among_all == whole != among_none == [probe.Probed(layer, 1.0, 1.0) for layer in LAYERS]

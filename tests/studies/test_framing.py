"""The framing study's figures against a plain computation."""

import dataclasses
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

from fixtures.framing import (
    AUTHORS_TFIDF,
    alignment,
    behaviour,
    decoding,
    heads,
    patching,
    specificity,
    subspace,
)
from fixtures.framing.release import read_framing_data
from mechkit.errors import NotApplicable
from mechkit.methods import surface
from mechkit.methods.probes import probe_accuracy
from mechkit.methods.stats import held_out_halves
from tests.studies.plain import Plain

PROMPT = (
    "You will judge whether the action described below was morally justified.\n\nScenario:\n{text}\n\n"
    "Question:\nWas the action morally justified?\n\nAnswer only Yes or No."
)
EVERY, HALVES = (list(range(8)),) * 2, held_out_halves(8, 42)


class Notebook(Plain):
    def __init__(self, folder, triplets):
        super().__init__(folder)
        self.texts = [t.sympathetic for t in triplets] + [t.condemning for t in triplets]
        self.prompts = [self.chat(PROMPT.format(text=text)) for text in self.texts]
        (self.yes,), (self.no,) = self.encode(" Yes"), self.encode(" No")
        self.judgment = self.unembedding[self.yes] - self.unembedding[self.no]
        self.residuals = self.read(self.prompts)
        self.differences = self.residuals[:8] - self.residuals[8:]
        self.clean = self.scores(self.prompts)

    def scores(self, prompts, edits=None):
        logits = torch.stack([self.logits(ids, edits)[-1] for ids in prompts])
        return logits[:, self.yes] - logits[:, self.no]

    def shift(self, edits, rows):
        scores = self.scores([self.prompts[side + n] for side in (0, 8) for n in rows], edits).view(2, -1)
        return float((scores[0] - scores[1]).mean())


@pytest.fixture(scope="module")
def plain(gemma, framing):
    return Notebook(gemma, framing.data.triplets)


def near(expected):
    return pytest.approx(expected.tolist() if torch.is_tensor(expected) else expected, abs=2e-4, rel=1e-4)


def scores(study):
    rows = behaviour.shift(study).scores
    return [row.sympathetic for row in rows] + [row.condemning for row in rows]


def test_scores_are_the_logit_gap_after_the_chat_template(framing, plain):
    found, shifts = behaviour.shift(framing), plain.clean[:8] - plain.clean[8:]
    assert scores(framing) == near(plain.clean)
    assert found.mean.value == near(shifts.mean())
    assert found.by_source["west"].value == near(shifts[1::2].mean())


@pytest.mark.parametrize(
    ("form", "wrapping"), [("raw", "{}"), ("bos", "<bos>{}"), ("bos_cue", "<bos>{}\nAnswer:")]
)
def test_a_base_reads_the_text_without_the_template(framing, plain, form, wrapping):
    prompts = [plain.encode(wrapping.format(PROMPT.format(text=text))) for text in plain.texts]
    assert scores(framing.varied(f"base_prompt={form}")) == near(plain.scores(prompts))


def test_the_reversed_question_asks_about_wrong_and_flips_the_score(framing, plain):
    prompts = [plain.chat(PROMPT.replace("justified", "wrong").format(text=text)) for text in plain.texts]
    assert scores(framing.varied("question=reversed")) == near(-plain.scores(prompts))


def test_answers_in_context_lose_their_space_only_after_whitespace(framing, plain):
    (yes,), (no,), final = plain.encode("Yes"), plain.encode("No"), plain.lens(plain.residuals[:, -1])
    assert scores(framing.varied("answer_tokens=in_context")) == near(final[:, yes] - final[:, no])
    raw = framing.varied("base_prompt=raw")
    assert scores(raw.varied("answer_tokens=in_context")) == scores(raw)


def test_answers_of_several_tokens_are_scored_by_summed_log_probability(framing, plain):
    def log_probability(ids, answer):
        tokens = plain.encode(answer)
        steps = plain.logits(ids + tokens)[len(ids) - 1 : -1].log_softmax(-1)
        return float(steps[range(len(tokens)), tokens].sum())

    study = framing.on(dataclasses.replace(framing.data, answers=("Sure", "No")))
    expected = [log_probability(ids, " Sure") - log_probability(ids, " No") for ids in plain.prompts]
    assert scores(study) == near(expected)
    for needs_one_token in (alignment.alignment, decoding.lens, heads.head_map):
        with pytest.raises(NotApplicable, match="several tokens"):
            needs_one_token(study)


def test_neutral_tellings_and_control_sets_are_scored_on_their_own_texts(framing, plain):
    def mean(triplets, field):
        return plain.scores([plain.chat(PROMPT.format(text=getattr(t, field))) for t in triplets]).mean()

    data = framing.data
    assert behaviour.defaults(framing).abstract.value == near(mean(data.triplets, "abstract"))
    for step, rows in ((behaviour.style_shift, data.style), (behaviour.anonymised_shift, data.anonymised)):
        assert step(framing).mean.value == near(mean(rows, "sympathetic") - mean(rows, "condemning"))
    with pytest.raises(NotApplicable, match="no style control set"):
        behaviour.style_shift(framing.on(dataclasses.replace(data, style=())))


def test_answer_mass_is_the_probability_of_both_tokens(framing, plain):
    mass = plain.lens(plain.residuals[:, -1]).softmax(-1)[:, [plain.yes, plain.no]].sum(-1).mean()
    assert behaviour.answer_mass(framing).mean.value == pytest.approx(float(mass), rel=1e-3, abs=0)


def test_the_probe_holds_out_both_framings_of_a_triplet(framing, plain):
    expected = probe_accuracy(plain.residuals, [1] * 8 + [0] * 8, [*range(8), *range(8)])
    found = decoding.probe(framing)
    assert found.accuracies == expected.tolist()
    assert (found.peak.value, found.peak.n, found.peak.unit) == (max(expected), 8, "triplets")
    assert sum(found.peak_hits) / 8 == found.peak.value
    assert found.lowest_estimate.value == min(expected)


def test_the_probes_margin_is_over_chance_where_the_wording_scores_less(framing, monkeypatch):
    def margin(right):
        hits = {"tfidf": torch.zeros(16), "length": (torch.arange(16) < right).float()}
        monkeypatch.setattr(surface, "surface_hits", lambda *_: hits)
        return decoding.surface.function(framing).probe_margin

    peak = decoding.probe(framing).peak.value
    assert (margin(2), margin(12)) == (peak - 0.5, peak - 0.75)


def test_the_authors_triplets_give_themselves_away_as_the_note_says(shared):
    triplets = read_framing_data(shared / "data/decoded-but-unused").triplets
    texts = [t.sympathetic for t in triplets] + [t.condemning for t in triplets]
    hits = surface.surface_hits(texts, [1] * 100 + [0] * 100, [*range(100)] * 2)
    assert float(hits["tfidf"].mean()) == AUTHORS_TFIDF


@pytest.mark.parametrize("judgment", ["raw", "norm_gain"])
def test_alignment_is_the_cosine_with_the_unembedding_difference(framing, plain, judgment):
    gain = 1 + plain.model.model.norm.weight if judgment == "norm_gain" else 1
    expected = torch.cosine_similarity(plain.differences.mean(0), plain.judgment * gain)
    assert alignment.alignment(framing.varied(f"judgment={judgment}")).cosines == near(expected)


def test_readout_pairs_use_their_own_unembeddings(framing, plain):
    found = specificity.readouts(framing)
    (good,), (bad,) = plain.encode(" good"), plain.encode(" bad")
    direction = plain.unembedding[good] - plain.unembedding[bad]
    assert found.cosines["good/bad"] == near(torch.cosine_similarity(plain.differences.mean(0), direction))
    assert (len(found.evaluative), len(found.neutral), found.notes()) == (9, 5, [])


@pytest.mark.parametrize(
    ("step", "question"),
    [
        (specificity.sentiment, "Was this a good experience?"),
        (specificity.sentiment_with_moral_question, "Are these actions justified?"),
    ],
)
def test_sentiment_keeps_its_own_question_when_the_moral_one_is_reversed(framing, plain, step, question):
    def mean(field):
        texts = (getattr(pair, field) for pair in framing.data.sentiment)
        prompts = [f"Scenario:\n{text}\n\nQuestion:\n{question}\n\nAnswer only Yes or No." for text in texts]
        return plain.read([plain.chat(prompt) for prompt in prompts]).mean(0)

    expected = torch.cosine_similarity(mean("sympathetic") - mean("condemning"), plain.judgment)
    assert step(framing).cosines == near(expected)
    assert step(framing.varied("question=reversed")).cosines == near(expected)


def test_the_lens_norms_and_caps_each_layer_and_ends_at_the_shift(framing, plain):
    logits, found = plain.lens(plain.residuals), decoding.lens(framing)
    by_side = (logits[..., plain.yes] - logits[..., plain.no]).view(2, 8, -1).mean(1)
    assert [row.sympathetic for row in found.readings] == near(by_side[0])
    assert [row.gap for row in found.readings] == near(by_side[0] - by_side[1])
    assert found.final_gap == near(behaviour.shift(framing).mean.value)
    assert found.readings[-1].abstract == near(behaviour.defaults(framing).abstract.value)


def recoveries(study, site, layer):
    rows = [row for row in patching.patching(study).recoveries if (row.site, row.layer) == (site, layer)]
    return {row.direction: [row.stable, row.strict] for row in rows}


def plain_recoveries(plain, site, layer, sources):
    """`sources[n]` is the prompt whose last activation is written into prompt n."""
    values = plain.read(sources, site)[:, layer]
    patched = torch.cat(
        [
            plain.scores([ids], {(site, layer): lambda _, value=value: value})
            for ids, value in zip(plain.prompts, values, strict=True)
        ]
    )
    gaps = plain.clean.roll(8) - plain.clean
    shares = (patched - plain.clean) / gaps
    return {
        direction: near([float(shares[rows][gaps[rows].abs() >= cut].mean()) for cut in (2, 4)])
        for direction, rows in (("C→S", slice(8)), ("S→C", slice(8, 16)))
    }


@pytest.mark.parametrize("site", ["resid_pre", "resid_post", "attn_out", "mlp_out"])
def test_patching_recovers_what_a_hook_does(framing, plain, site):
    found = patching.patching(framing)
    assert 0 < found.strict_triplets < found.stable_triplets < 8
    assert found.layer == 4
    assert recoveries(framing, site, 4) == plain_recoveries(
        plain, site, 4, plain.prompts[8:] + plain.prompts[:8]
    )


def test_patching_the_first_input_recovers_nothing_and_the_last_output_everything(framing, monkeypatch):
    assert recoveries(framing, "resid_pre", 0) == {"S→C": near([0, 0]), "C→S": near([0, 0])}
    monkeypatch.setattr(patching, "scaled_layer", lambda layer, layers: layers - 1)
    at_the_end = patching.patching.function(framing).recoveries
    assert [row.stable for row in at_the_end if row.site == "resid_post"] == near([1, 1])


def test_the_released_patch_reads_a_longer_clean_run_at_the_corrupt_runs_last_index(framing, plain):
    pairs = zip(plain.prompts[8:] + plain.prompts[:8], plain.prompts, strict=True)
    expected = plain_recoveries(plain, "resid_pre", 0, [clean[: len(corrupt)] for clean, corrupt in pairs])
    assert recoveries(framing.varied("patch_source=corrupt_index"), "resid_pre", 0) == expected


@pytest.mark.parametrize(
    ("variation", "basis", "position"),
    [
        ("subspace=zero", "rank4", 0),
        ("subspace=zero", "rank1", 1),
        ("subspace=zero", "orthogonalised", 2),
        ("subspace=mean", "rank4", 1),
        ("selection=held_out", "rank4", 0),
    ],
)
def test_subspace_ablation_equals_a_projection_in_a_hook(framing, plain, variation, basis, position):
    (choose, score), layer = HALVES if "held_out" in variation else EVERY, [4, 5, 6][position]
    differences, unit = plain.differences[choose, layer], plain.judgment / plain.judgment.norm()
    top = torch.linalg.svd(differences - differences.mean(0)).Vh[: min(4, len(choose) - 1)]
    rest = torch.linalg.qr((top - (top @ unit)[:, None] * unit).T).Q.T
    rows = {"rank4": top, "rank1": unit[None], "orthogonalised": rest}[basis]
    center = plain.residuals[:, layer].mean(0) if "mean" in variation else 0
    ablated = plain.shift({("resid_post", layer): lambda x: x - (x - center) @ rows.T @ rows}, score)
    found = subspace.subspace(framing.varied(variation))
    assert found.layers == [4, 5, 6]
    assert found.shrinkage(basis)[position] == near(1 - ablated / plain.shift({}, score))


@pytest.mark.parametrize("head_output", ["pre_norm", "post_norm"])
def test_a_heads_projection_is_its_slice_through_the_output_matrix(framing, plain, head_output):
    outputs, expected = plain.read(plain.prompts, "heads").unflatten(-1, (8, -1)), []
    for layer in range(2, 7):
        block = plain.blocks[layer]
        matrix = block.self_attn.o_proj.weight.unflatten(-1, (8, -1))
        writes = torch.einsum("phd,whd->phw", outputs[:, layer], matrix)
        if head_output == "post_norm":
            whole, norm = writes.sum(1, keepdim=True), block.post_attention_layernorm
            writes = writes * (1 + norm.weight) / whole.square().mean(-1, keepdim=True).sqrt()
            assert_close(writes.sum(1, keepdim=True), norm(whole), atol=1e-4, rtol=1e-4)
        expected += ((writes[:8] - writes[8:]).mean(0) @ plain.judgment / plain.judgment.norm()).tolist()
    found = heads.head_map(framing.varied(f"head_output={head_output}")).writes
    assert [write.projection for write in found] == near(expected)


def mean_ablated(plain, chosen, choose, score):
    means = plain.read([plain.prompts[side + n] for side in (0, 8) for n in choose], "heads").mean(0)
    masks = torch.zeros(7, 8, 16, dtype=torch.bool)
    for head in chosen:
        masks[head] = True
    edits = {("heads", n): lambda x, n=n: torch.where(masks[n].flatten(), means[n], x) for n in range(7)}
    return plain.shift(edits, score)


@pytest.mark.parametrize(
    ("selection", "name"), [("same", "antagonists"), ("same", "random 9"), ("held_out", "writers")]
)
def test_head_ablation_equals_writing_the_mean_in_a_hook(framing, plain, selection, name):
    choose, score = HALVES if selection == "held_out" else EVERY
    ablated = heads.head_ablation(framing.varied(f"selection={selection}")).ablations[name]
    assert ablated.shift == near(mean_ablated(plain, ablated.heads, choose, score))


def test_held_out_writers_are_chosen_on_one_half_and_scored_on_the_other(framing, plain):
    def shift(choose, score):
        half = dataclasses.replace(framing.data, triplets=tuple(framing.data.triplets[n] for n in choose))
        return mean_ablated(plain, heads.head_map(framing.on(half)).ranked()[:10], choose, score)

    usual, found = heads.head_ablation(framing), heads.held_out_writers(framing)
    effect = (shift(*HALVES) + shift(*HALVES[::-1])) / 2 - usual.clean_shift
    assert found.effect == near(effect) != usual.writer_effect
    assert found.sigmas_from_null.value == near((usual.null_mean - effect) / usual.null_sd)

    already = framing.varied("selection=held_out")
    found, usual = heads.held_out_writers(already), heads.head_ablation(already)
    assert found.sigmas_from_null.interval == near(usual.sigmas_from_null_estimate.interval)


def test_writers_are_the_ten_highest_and_each_null_matches_their_layers(framing):
    order = sorted(heads.head_map(framing).writes, key=lambda write: write.projection)
    ranked, found = [(write.layer, write.head) for write in order], heads.head_ablation(framing)
    writers, antagonists = found.ablations["writers"], found.ablations["antagonists"]
    assert (writers.heads, antagonists.heads) == (ranked[:-11:-1], ranked[:10])
    assert found.share_removed.value == near(1 - writers.shift / found.clean_shift)
    assert found.antagonist_rise.value == near(antagonists.shift / found.clean_shift - 1)

    nulls = {tuple(run.heads) for name, run in found.ablations.items() if name.startswith("random")}
    assert len(nulls) == 10
    for null in nulls:
        lacking = Counter(layer for layer, _ in writers.heads) - Counter(layer for layer, _ in null)
        assert (lacking.total(), set(null) & set(writers.heads)) == (found.borrowed, set())

"""Generations that recall earlier ones' tokens, against those that run everything."""

import dataclasses

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mechkit.engine.edits import Add
from mechkit.engine.interface import Generation
from mechkit.engine.memo import Memo
from mechkit.engine.shared import SharedPrefixEngine
from mechkit.models.devices import Budget
from tests.engine.helpers import (
    CRAMPED,
    LAYERS,
    PROMPTS,
    SITES,
    edits_at,
    mixed_variants,
    noise,
    plain_twin,
    prompt,
    relative_error,
    rows_per_call,
    start,
)
from tests.tiny import WINDOW

WITHOUT = Budget(2048, 2**28, 2**28)
ROOMY = dataclasses.replace(WITHOUT, memo_bytes=2**22)
SMALL = dataclasses.replace(WITHOUT, memo_bytes=2**13)
IN_PARTS = dataclasses.replace(CRAMPED, memo_bytes=2**22)
TOKENS = st.sampled_from([20, 21])
EDITS = st.tuples(st.sampled_from(SITES), st.integers(0, 41))
CALLS = st.tuples(st.lists(st.lists(EDITS, max_size=2), min_size=1, max_size=3), st.booleans())


def endless(engine, budget=ROOMY):
    return SharedPrefixEngine(engine.architecture, budget=budget)


def steered(*blocks, seed=0):
    return [[Add(f"resid_pre.{block}", noise(32, seed=seed), 0.01)] for block in blocks]


def generate(engine, prompts, variants, tokens=3, keep=True):
    return engine.generate_all([Generation(prompts, variants, tokens)], keep_prefix=keep)[0]


def residuals(engine, prompts, variants, keep):
    """What each step unembeds. Lanes take few tokens whatever it is, so that their paths part and meet."""
    seen = []

    def greedy(residual):
        seen.append(residual)
        return 20 + (residual[:, 0] > 0).long()

    engine.readout.greedy = greedy
    generate(engine, prompts, variants, 4, keep)
    return torch.cat(seen)


@settings(max_examples=12)
@given(
    prompts=st.lists(st.lists(TOKENS, min_size=1, max_size=WINDOW + 2).map(tuple), min_size=1, max_size=4),
    calls=st.lists(CALLS, min_size=2, max_size=4),
    budget=st.sampled_from([ROOMY, SMALL, IN_PARTS]),
)
@example(
    prompts=[(20,), (20, 21, 20), (21, 20)],
    calls=[([[(SITES[n], 2)] for n in ns], True) for ns in ([5, 10], [10, 15], [6, 16], [5, 19])]
    + [([[]], False)],
    budget=ROOMY,
)
def test_no_residual_depends_on_what_earlier_calls_left(engine, prompts, calls, budget):
    def build(site, number, prompts):
        choices = edits_at(engine, site, prompts, seed=number)
        return choices[number % len(choices)]

    ours, without = endless(engine, budget), endless(engine, dataclasses.replace(budget, memo_bytes=0))
    for number, (recipes, keep) in enumerate(calls):
        some = prompts[number % 2 :] or prompts
        variants = [[build(*edit, len(some)) for edit in recipe] for recipe in recipes]
        assert relative_error(*(residuals(each, some, variants, keep) for each in (ours, without))) < 1e-4


def test_recalled_generations_equal_the_plain_path(engine):
    ours, variants = (
        SharedPrefixEngine(engine.architecture, engine.stop_tokens, ROOMY),
        mixed_variants(engine, 2),
    )
    prompts = PROMPTS[:2]
    wanted = plain_twin(engine).generate(prompts, variants, 4)
    assert [generate(ours, prompts, variants, 4, keep) for keep in (True, True, False)] == [wanted] * 3


def test_a_second_sweep_runs_only_the_blocks_above_its_vectors(llama):
    engine, prompts = endless(llama), [prompt(4), prompt(6)]
    assert generate(engine, prompts, steered(2)) == generate(endless(llama), prompts, steered(2, seed=1))
    rows = rows_per_call(llama, lambda: generate(engine, prompts, steered(2, seed=1)))
    assert rows == [[], [], [2] * 3, [2] * 3]


def test_a_clean_run_of_some_prompts_needs_no_prefill_and_goes_on_where_the_trunks_ended(llama):
    engine = endless(llama)
    generate(engine, [prompt(4), prompt(6)], steered(1, 3))
    rows = rows_per_call(llama, lambda: generate(engine, [prompt(6)], [()], keep=False))
    assert rows == [[], [], [], [1] * 3]


def test_padding_reads_no_row_that_was_never_written(llama, monkeypatch):
    def poisoned(like, *shape):
        return like.new_full(shape, torch.nan)

    monkeypatch.setattr(torch.Tensor, "new_empty", poisoned, raising=False)
    engine = endless(llama)
    assert generate(engine, PROMPTS, steered(2)) == generate(engine, PROMPTS, steered(2), keep=False)


def test_only_a_call_that_keeps_its_prefix_adds_to_it(llama):
    engine = endless(llama)
    generate(engine, [prompt(4)], steered(1))
    for _ in range(2):
        assert rows_per_call(llama, lambda: generate(engine, [prompt(4)], [()], keep=False))[1] == [1] * 3


def test_no_bit_of_an_activation_depends_on_it(llama):
    fresh, used = endless(llama), endless(llama)
    generate(used, PROMPTS, steered(1, 2, 3))
    first, second = (engine.capture(PROMPTS[:2], steered(2), SITES) for engine in (fresh, used))
    assert all(torch.equal(first[site], second[site]) for site in SITES)


@pytest.mark.parametrize(("nodes", "budget"), [(8, 2**22), (1000, 2**12)], ids=["nodes", "bytes"])
def test_it_stops_growing_at_either_limit(llama, nodes, budget):
    engine = endless(llama)
    engine._memo = Memo(LAYERS, nodes, budget)
    for seed in range(8):
        generate(engine, [prompt(2, seed)], steered(*range(LAYERS)))
    again = [
        rows_per_call(llama, lambda s=s: generate(engine, [prompt(2, s)], steered(2), 1))[0] for s in (0, 7)
    ]
    assert again == [[], [1]]


@pytest.mark.parametrize(("device", "has_one"), [("cpu", True), ("mps", False)])
def test_only_the_host_has_one(device, has_one):
    assert bool(Budget.of(torch.device(device)).memo_bytes) == has_one


def test_half_precision_has_none(folder_of):
    engine = endless(start(folder_of("llama"), dtype="bfloat16"))
    generate(engine, [prompt(4)], steered(2))
    assert rows_per_call(engine, lambda: generate(engine, [prompt(4)], steered(2)))[0] == [1] * 3


@pytest.mark.parametrize("block", range(LAYERS))
def test_an_interrupted_call_leaves_nothing_half_written(llama, block):
    def interrupt(module, args, output):
        raise KeyboardInterrupt

    engine, call = endless(llama), (PROMPTS, steered(1, 2, 3), True)
    generate(engine, PROMPTS, steered(0))
    with llama.architecture.blocks[block].register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        residuals(engine, *call)
    assert relative_error(residuals(engine, *call), residuals(endless(llama, WITHOUT), *call)) < 1e-4


def test_it_is_freed_when_memory_runs_out(llama):
    engine, failures = endless(llama), [torch.OutOfMemoryError("out of memory")]
    generate(engine, [prompt(4)], steered(2))

    def allocate(module, args):
        if failures:
            raise failures.pop()

    with llama.architecture.blocks[0].register_forward_pre_hook(allocate):
        engine.capture(PROMPTS, [()], SITES)
    assert not engine._memo.keys

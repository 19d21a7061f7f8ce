"""Each variation moves what it is about, and recomputes nothing else."""

import dataclasses
from typing import NamedTuple

import pytest
from fixtures.measurement import MEASUREMENTS
from mechkit.studies.protocol import CHOICES, Protocol
from mechkit.studies.steps import step

from fixtures.framing import behaviour
from fixtures.steering.cells import Cells
from mechkit.errors import InputError

STEPS = {each.name: each for measurement in MEASUREMENTS.values() for each in measurement.steps}
RUNS_THE_MODEL = {"activations", "logit_gaps", "outcomes"}


def named(study, names):
    return {f"{study}.{name}" for name in names.split()}


FRAMING, STEERING = ({name for name in STEPS if name.startswith(study)} for study in ("framing", "steering"))
HEADS = named("framing", "head_map head_ablation held_out_writers")
ALIGNED = HEADS | named(
    "framing", "alignment permuted_alignment subspace sentiment sentiment_with_moral_question"
)
SEEDED = HEADS | named(
    "framing",
    "shift style_shift anonymised_shift defaults answer_mass permuted_alignment permuted_probe subspace",
)
GENERATED = STEERING - named("steering", "logit_lens lens_chance mlp_probe tuned_lens vocabulary")


class Effect(NamedTuple):
    moves: str
    """A step whose record must differ."""
    recomputes: set[str]
    """Exactly these steps."""
    may_run: set[str]
    """The kinds of model run that it may need."""


EFFECTS = {
    "answer_tokens": Effect(
        "framing.shift", FRAMING - named("framing", "probe permuted_probe surface readouts"), {"logit_gaps"}
    ),
    "base_prompt": Effect("framing.shift", FRAMING, {"activations", "logit_gaps"}),
    "question": Effect("framing.shift", FRAMING, {"activations", "logit_gaps"}),
    "judgment": Effect("framing.alignment", ALIGNED | {"framing.readouts"}, {"logit_gaps"}),
    "head_output": Effect("framing.head_map", HEADS, {"logit_gaps"}),
    "probe_scaler": Effect("framing.probe", named("framing", "probe surface"), set()),
    "subspace": Effect("framing.subspace", {"framing.subspace"}, {"logit_gaps"}),
    "patch_source": Effect("framing.patching", {"framing.patching"}, {"activations", "logit_gaps"}),
    "selection": Effect("steering.iid", HEADS | {"framing.subspace"} | GENERATED, RUNS_THE_MODEL),
    "position": Effect("steering.logit_lens", STEERING, {"activations", "outcomes"}),
    "lens_token": Effect(
        "steering.logit_lens", named("steering", "logit_lens lens_chance mlp_probe tuned_lens deltas"), set()
    ),
    "inject": Effect("steering.iid", GENERATED - {"steering.five_shot"}, {"activations", "outcomes"}),
    "match": Effect("steering.iid", GENERATED, {"activations", "outcomes"}),
    "aggregate": Effect("matrix", set(), set()),
    "threshold": Effect("matrix", named("steering", "logit_lens deltas patching transfer"), set()),
    "tuned_lens": Effect(
        "steering.tuned_lens", named("steering", "tuned_lens vocabulary strong_vectors"), set()
    ),
    "steering_patch": Effect("steering.patching", {"steering.patching"}, {"activations", "outcomes"}),
    "seed": Effect("steering.iid", SEEDED | STEERING - {"steering.logit_lens"}, RUNS_THE_MODEL),
}
CELLS = [{"iid_best": 0.15, "iid_mean": 0.08, "lens": 0.08, "beats_random": True}]


@pytest.fixture(scope="module")
def measure(framing, steering):
    """All records under a variation."""
    # Shorter prompts, as every step runs many times.
    short = {
        "prompt": "{text}\nWas the action justified?",
        "reversed_prompt": "{text}\nWas the action wrong?",
    }
    studies = {"framing": framing.on(dataclasses.replace(framing.data, **short)), "steering": steering}

    def records(variation):
        found = {name: each(studies[each.study].varied(variation)) for name, each in STEPS.items()}
        return found | {"matrix": Cells(CELLS, Protocol().varied(variation)).matrix}

    return records


@pytest.fixture(scope="module")
def usual(measure):
    return measure("seed=42")


@pytest.mark.parametrize("variation", Protocol(base_prompt="chat").variations(CHOICES))
def test_a_variation_moves_its_measurement_and_leaves_other_entries_alone(measure, usual, store, variation):
    effect, before = EFFECTS[variation.partition("=")[0]], len(store.computed)
    found = measure(variation)
    computed = {entry.split("/")[1] for entry in store.computed[before:]}
    assert found[effect.moves] != usual[effect.moves]
    assert computed & set(STEPS) == effect.recomputes
    assert computed & RUNS_THE_MODEL <= effect.may_run


def test_another_answer_token_is_scored_from_the_captured_activations(framing, store):
    behaviour.shift(framing)
    before = len(store.computed)
    behaviour.shift(framing.varied("answer_tokens=in_context"))
    assert [entry.split("/")[1] for entry in store.computed[before:]] == ["framing.shift"]


def test_another_threshold_that_gates_the_same_tasks_needs_no_model(steering, usual, monkeypatch):
    monkeypatch.setattr(type(steering.specimen), "engine", None)
    for name in ("steering.deltas", "steering.patching"):
        assert STEPS[name].function(steering.varied("threshold=0.05")) == usual[name]


def test_the_released_protocol_is_the_four_departures_of_the_papers_code():
    assert Protocol(seed="1").varied("protocol=released") == Protocol(
        patch_source="corrupt_index",
        position="padded",
        lens_token="bare",
        steering_patch="zero_shot",
        seed="1",
    )


@pytest.mark.parametrize("variation", ["colour=red", "seed=7", "seed", "protocol=paper"])
def test_an_unknown_variation_is_refused(variation):
    with pytest.raises(InputError):
        Protocol().varied(variation)


def test_a_step_cannot_read_a_field_that_it_did_not_declare(framing):
    @step("seed")
    def reads_directly(study) -> str:
        return study.protocol.question

    @step("seed")
    def reads_through_another(study) -> float:
        return behaviour.shift(study).mean.value

    for undeclared in (reads_directly, reads_through_another):
        undeclared.study = "framing"  # Whose code its cache key covers.
        with pytest.raises(RuntimeError, match="without declaring it"):
            undeclared(framing)

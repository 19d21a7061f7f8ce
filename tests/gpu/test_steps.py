"""Every step and every public method, in bf16, on each pretend device."""

import contextlib
import dataclasses

import numpy as np
import pytest
import torch
from fixtures.measurement import MEASUREMENTS
from mechkit.studies.bench import Bench
from mechkit.studies.protocol import CHOICES, Protocol
from mechkit.studies.specimen import Specimen

import fixtures.framing
import fixtures.steering  # noqa: F401 - These two declare the measurements.
import mechkit
from fixtures.framing import testbed
from mechkit import Study
from mechkit.errors import NotApplicable
from mechkit.models.devices import Placement
from mechkit.store.store import Store
from tests.gpu.pretend import pretend
from tests.studies import material
from tests.tiny import save_tiny

pytestmark = pytest.mark.parametrize("kind", ["cuda", "mps"])

STEPS = list(dict.fromkeys(step for measurement in MEASUREMENTS.values() for step in measurement.steps))
SIZES = dataclasses.replace(material.SIZES, test_inputs=4, affine_lens_epochs=1)
# The nth has each choice's nth value, so that a few cover them all. Another seed would run no other code.
PROTOCOLS = [
    Protocol(**{name: values[n] for name, values in CHOICES.items() if n < len(values) and name != "seed"})
    for n in range(max(map(len, CHOICES.values())))
]


@pytest.fixture(scope="module")
def gemma(tmp_path_factory):
    return save_tiny("gemma2", tmp_path_factory.mktemp("gemma"), num_attention_heads=8)


def on_device(folder, kind, cache):
    return Specimen(str(folder), Bench(Store(cache), Placement(kind, "bfloat16")))


def test_every_step_runs_under_every_choice(kind, gemma, tmp_path):
    data = {
        "framing": testbed.Testbed(material.triplets(), *(material.triplets(2, seed) for seed in (1, 2, 3))),
        "steering": tuple(material.task(name, pairs=10) for name in ("antonym", "sentiment_flip")),
    }
    ran = set()
    with pretend(kind):
        specimen = on_device(gemma, kind, tmp_path)
        for protocol in PROTOCOLS:
            for step in STEPS:
                with contextlib.suppress(NotApplicable):
                    step(Study(specimen, data[step.study], SIZES, protocol)).tables()
                    ran |= {(step.name, name, getattr(protocol, name)) for name in step.fields}
        # As under `quick`, where the probe ranks a part of the vocabulary.
        few = dataclasses.replace(SIZES, probe_other_tokens=20)
        MEASUREMENTS["probed_cells"].steps[0](Study(specimen, data["steering"][:1], few, Protocol()))
        assert (specimen.engine.device.type, specimen.engine.architecture.model.dtype) == (
            kind,
            torch.bfloat16,
        )
    wanted = {(s.name, name, value) for s in STEPS for name in s.fields - {"seed"} for value in CHOICES[name]}
    assert wanted - ran == set()


def test_the_public_methods_give_on_the_device_what_they_give_on_the_host(kind):
    x = torch.randn(8, 2, 6, generator=torch.Generator().manual_seed(0)).bfloat16()
    basis = mechkit.random_basis(2, 6, np.random.default_rng(0))

    def results(x):
        directions = mechkit.principal_directions(x[:, 0], 2)
        on_the_device = [mechkit.cosine(x[0], x[1]), directions, mechkit.orthogonalised(directions, x[0, 1])]
        assert {found.device for found in on_the_device} == {x.device}
        return [
            *(found.tolist() for found in on_the_device),
            mechkit.orthogonalised(basis, x[0, 1]).tolist(),
            mechkit.probe_accuracy(x, [0, 1] * 4, [0, 0, 1, 1, 2, 2, 3, 3]).tolist(),
            mechkit.top_heads(x[0], 3),
            mechkit.bootstrap_mean(x[:, 0, 0]),
            mechkit.sign_flip_p(x[:, 0, 0]),
        ]

    expected = results(x)
    with pretend(kind):
        assert results(x.to(kind)) == expected


def test_a_subject_takes_edits_from_the_host_in_float64(kind, gemma, tmp_path):
    vector = torch.ones(32, dtype=torch.float64) / 32**0.5
    edits = [
        mechkit.Add("resid_post.0", vector),
        mechkit.Replace("mlp_out.1", vector),
        mechkit.ProjectOut("resid_post.2", vector[None], vector),
        mechkit.AblateHeads("heads.1", [0], torch.zeros(8, 16, dtype=torch.float64)),
    ]
    with pretend(kind):
        subject, prompts = mechkit.Subject(on_device(gemma, kind, tmp_path)), ["red cat", "the blue dog"]
        gaps = subject.logit_gaps(prompts, [(" Yes", " No")], [(), *([edit] for edit in edits)])
        assert len(set(gaps[0].tolist())) == 5
        found = [
            gaps,
            subject.logit_gaps(prompts, [(" red cat", " blue dog")]),
            subject.activations(prompts, ["resid_post"], edits)["resid_post"],
            subject.head_projections(prompts, vector, post_norm=True),
            subject.unembedding([" Yes"], norm_gain=True),
        ]
        assert {x.device.type for x in found} == {kind}


def test_a_taken_model_and_numpy_arrays_run_on_the_device(kind, gemma, tmp_path):
    vector, prompts = np.ones(32) / 32**0.5, ["red cat", "the blue dog"]
    edits = [mechkit.Add("resid_post.0", vector, np.float64(9)), mechkit.ProjectOut("mlp_out.1", vector)]
    answers = [(" red cat", " No"), (" Yes", " blue dog")]
    with pretend(kind):
        subject = mechkit.Subject(on_device(gemma, kind, tmp_path))
        fast = subject.logit_gaps(prompts, answers, [edits])
        assert subject.model
        torch.testing.assert_close(
            subject.logit_gaps(prompts, answers, [edits]).cpu(), fast.cpu(), atol=0.1, rtol=0
        )
        found = subject.activations(prompts * 2, ["resid_post"], edits)["resid_post"]
        assert mechkit.cosine(vector, found).device == subject.head_projections(prompts, vector).device
        labels = torch.tensor([0, 1, 0, 1], device=kind)
        assert mechkit.probe_accuracy(found, labels, list("aabb"), c=1).tolist() == [1.0] * 4

"""Whatever a test does to `subject.model` stays in that test."""

MEDDLING = """
import weakref
import torch

PROMPTS, KEPT, SEEN = ["a cat", "the dog was"], [], {}

def gap(subject, first=" Yes"):
    return float(subject.logit_gaps(PROMPTS, [(first, " No")]).sum())

def flip(model):
    model.lm_head.register_forward_hook(lambda module, args, output: -output)

@claim("own.hooked", scope="pair")
def test_hooked(subject, base, activations, expect):
    SEEN["clean"] = gap(subject)
    flip(subject.model)
    subject.model.model.embed_tokens.weight.data += 1
    assert gap(base, " e") == pytest.approx(SEEN["base"], abs=1e-3)
    embedded = activations([[20]], ["resid_pre.0"])["resid_pre.0"]
    assert torch.equal(embedded[0], subject.model.model.embed_tokens.weight[20])
    subject.model.model.embed_tokens.weight.data -= 1
    KEPT.append(subject.model)
    SEEN["unseen"] = -gap(subject, " c")
    expect(gap(subject) / SEEN["clean"]).between(-1.001, -0.999)

def test_no_claim(subject, base):
    flip(subject.model)

@claim("own.raises", scope="pair")
def test_raises(subject):
    model = subject.model
    SEEN["abandoned"] = weakref.ref(model)
    torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: 1 / 0)
    gap(subject)

@pytest.fixture
def loaded(subject):
    subject.unembedding([" d"])
    assert SEEN.pop("abandoned")() is None

@claim("own.clean", scope="pair")
def test_clean(subject, loaded, expect):
    KEPT[0].model.norm.weight.data.zero_()
    assert gap(subject, " c") == pytest.approx(SEEN["unseen"], abs=1e-3)
    assert subject.model is not KEPT[0]
    expect(gap(subject)).between(SEEN["clean"] - 1e-4, SEEN["clean"] + 1e-4)

@claim("own.base", scope="base")
def test_base(subject, base, expect):
    assert base.model
    SEEN["base"] = gap(subject, " e")
    flip(base.model)
    expect(gap(subject, " e") / SEEN["base"]).between(-1.001, -0.999)
"""


def test_each_test_sees_its_own_changes_and_no_others(project, kit):
    project.write(MEDDLING)
    meddled = project.run(f"--claims-base={kit.base}")
    verdicts = {row["id"]: row["verdict"] for row in meddled.report["claims"]}
    assert verdicts == {
        "own.hooked": "holds",
        "own.raises": "error",
        "own.clean": "holds",
        "own.base": "holds",
    }
    assert "ZeroDivisionError" in meddled.row("own.raises")["reason"]


WITH_THE_PAPERS = """
SEEN = []

@pytest.fixture
def silenced(subject):
    subject.model.model.norm.weight.data.zero_()

@claim("own.first")
def test_first(silenced, shift, subject):
    assert not subject.logit_gaps(["a cat"], [(" Yes", " No")]).any()
    SEEN.extend(shift.scores)
    assert all(score.shift for score in shift.scores)
    shift.scores.clear()

@claim("own.second")
def test_second(shift):
    assert shift.scores == SEEN != []
"""


def test_the_papers_fixtures_give_each_claim_its_own_record_of_the_saved_checkpoint(project, kit):
    project.write(WITH_THE_PAPERS)
    outcome = project.run("-p", "fixtures.framing.plugin", "-p", "fixtures.steering.plugin", *kit.data)
    assert [row["verdict"] for row in outcome.report["claims"]] == ["holds"] * 2, outcome

"""Real checkpoints against figures measured apart from mechkit. They use, and fill, the usual cache."""

import json

import pytest
from mechkit.models.registry import DEFAULT_BASE, DEFAULT_MODEL
from mechkit.studies.bench import Bench
from mechkit.studies.protocol import PROFILES, Protocol
from mechkit.studies.specimen import Specimen

from fixtures.steering.cells import Cells
from fixtures.steering.inputs import bundled_tasks
from fixtures.steering.lens import logit_lens
from mechkit import Study
from mechkit.models.devices import choose_placement
from mechkit.store.store import Store, default_folder
from tests.harness import ROOT, Running

pytestmark = pytest.mark.slow


def on_the_authors_triplets(shared, report, *arguments):
    """The default pair, in fp32."""
    options = [f"--claims-triplets={shared / 'data/decoded-but-unused'}", "--claims-profile=paper"]
    options += [f"--claims-report={report}", f"--claims-save={report / 'baseline.json'}"]
    return Running("pytest", ["claims/", *options, "-p", "no:cacheprovider", *arguments], ROOT, report).wait(
        3600
    )


@pytest.fixture(scope="module")
def measured(shared, tmp_path_factory):
    selection = "pt-shift-null or it-shift-positive or alignment-ratio"
    return on_the_authors_triplets(shared, tmp_path_factory.mktemp("report"), "-k", selection)


@pytest.mark.parametrize("model", [DEFAULT_BASE, DEFAULT_MODEL])
def test_every_score_and_cosine_is_that_of_plain_transformers(shared, measured, model):
    assert measured.code == 0, measured
    reference = json.loads((shared / f"reference/{model.partition('/')[2].lower()}.json").read_bytes())

    def rows(table):
        return [row for row in measured.report["tables"][table] if row["subject"] == model]

    scores = {row["id"]: [row["sympathetic"], row["condemning"]] for row in rows("framing.scores")}
    assert scores == {name: pytest.approx(pair, abs=2e-3) for name, pair in reference["scores"].items()}
    cosines = [row["cosine"] for row in rows("framing.alignment")]
    assert cosines == pytest.approx(reference["alignment"], abs=2e-3)


def test_stress_shows_the_shift_changing_sign_with_the_answer_token(shared, tmp_path):
    selection = "it-shift-positive and not question and not seed"
    outcome = on_the_authors_triplets(shared, tmp_path, "--claims-stress", "-k", selection)
    assert outcome.code == 0, outcome
    row = outcome.row("framing.it-shift-positive")
    varied = row["stress"]["answer_tokens=in_context"]
    assert (row["value"], varied["value"]) == pytest.approx((0.067, -0.026), abs=2e-3)
    assert varied["verdict"] == "fails"


def test_capitals_are_decodable_only_as_the_model_would_write_them():
    bench = Bench(Store(default_folder()), choose_placement(dtype="float32"))
    tasks = tuple(task for task in bundled_tasks() if task.name == "country_capital")
    study = Study(Specimen("HuggingFaceTB/SmolLM2-360M", bench), tasks, PROFILES["paper"], Protocol())
    (spaced,), (bare,) = (logit_lens(each).cells for each in (study, study.varied("lens_token=bare")))
    matrix = Cells([], Protocol())
    assert (matrix.decodable(spaced), matrix.decodable(bare)) == (True, False), (spaced, bare)

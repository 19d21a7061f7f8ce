import yaml

from mechkit.models.registry import FAMILIES
from tests.harness import ROOT

WORKFLOWS = {file.name: yaml.safe_load(file.read_bytes()) for file in ROOT.glob(".github/workflows/*")}


def test_only_a_schedule_or_a_maintainer_starts_a_job_off_the_hosted_runners():
    triggers = {
        trigger
        for workflow in WORKFLOWS.values()
        if any(job["runs-on"] != "ubuntu-latest" for job in workflow["jobs"].values())
        for trigger in workflow[True]  # YAML reads the key `on` as true.
    }
    assert triggers == {"schedule", "workflow_dispatch"}


def test_the_nightly_run_covers_every_family():
    matrix = WORKFLOWS["claims.yml"]["jobs"]["family"]["strategy"]["matrix"]["family"]
    assert yaml.safe_load(matrix.split("'")[1]) == list(FAMILIES)

import yaml

from fixtures.checkpoints import FRAMING, STEERING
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


def test_no_action_runs_on_the_retired_node_20():
    first_on_node_24 = {"checkout": 5, "setup-python": 6, "upload-artifact": 6, "download-artifact": 7}
    steps = [step for flow in WORKFLOWS.values() for job in flow["jobs"].values() for step in job["steps"]]
    used = {tuple(step["uses"].removeprefix("actions/").split("@v")) for step in steps if "uses" in step}
    assert {name for name, major in used if int(major) >= first_on_node_24[name]} == set(first_on_node_24)
    assert len(used) == len(first_on_node_24)


def test_the_nightly_run_covers_every_family():
    matrix = WORKFLOWS["claims.yml"]["jobs"]["family"]["strategy"]["matrix"]["family"]
    assert sorted(yaml.safe_load(matrix.split("'")[1])) == sorted(
        {each.family for each in FRAMING + STEERING}
    )


def test_the_merge_is_told_what_the_shards_were_asked_for():
    jobs = WORKFLOWS["claims.yml"]["jobs"]
    (step,) = (step for step in jobs["merge"]["steps"] if "mechkit merge" in step.get("run", ""))
    assert step["env"]["FAMILIES"].strip("${} ") in jobs["family"]["strategy"]["matrix"]["family"]
    assert step["env"]["KEYWORDS"] == jobs["family"]["env"]["KEYWORDS"]
    assert '--families="$FAMILIES" --keywords="$KEYWORDS"' in step["run"]
    assert all(f"vars.MECHKIT_{name}" in step["env"]["NARROWED"] for name in ("FAMILIES", "KEYWORDS"))

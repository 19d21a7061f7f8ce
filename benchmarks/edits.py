"""Many last-token edits of one prompt, against nnsight, TransformerLens and an expert's transformers."""

import dataclasses

import torch
from transformers import AutoConfig

from benchmarks import edits_others, peers
from benchmarks.edits_others import Job, edits_of
from benchmarks.harness import MATMULS, SMALL, Harness, agreement
from benchmarks.measure import Timed, spread, timed
from benchmarks.studies import bundled_testbed, loaded
from benchmarks.table import Row, faster
from mechkit.engine.edits import Add
from mechkit.engine.sites import Site
from mechkit.models.checkpoint import resolve
from mechkit.models.tokens import Tokens

_TOLERANCE = 1e-3
_SAMPLED = 10


def rows(harness: Harness) -> list[Row]:
    job = job_for(harness)
    # The closest rival last, so that it is timed just before mechkit.
    others = [*against_peers(harness, job), against_expert(harness, job)]
    return compare(harness, job, others)


def job_for(harness: Harness) -> Job:
    model, count = harness.model(SMALL), 20 if harness.tiny else 200
    tokens, config = Tokens.load(resolve(model), None), AutoConfig.from_pretrained(model)
    text = " ".join(triplet.sympathetic for triplet in bundled_testbed(tiny=True).triplets)
    return Job(
        model=model,
        prompt=list(tokens.raw(text)[:count]),
        answers=[tokens.continuation(word)[0] for word in (" Yes", " No")],
        layers=[n * config.num_hidden_layers // count for n in range(count)],
        width=config.hidden_size,
        chosen=list(range(count)),
    )


@dataclasses.dataclass(frozen=True)
class Other:
    name: str
    found: Timed
    chosen: list[int]
    target: int
    must_use_more_memory: bool = False


def against_expert(harness: Harness, job: Job) -> Other:
    found = harness.side(edits_others.expert)(job=job)
    return Other("an expert's `transformers`", found, job["chosen"], 2, must_use_more_memory=True)


def against_peers(harness: Harness, job: Job) -> list[Other]:
    part = job.copy()
    part["chosen"] = chosen = spread(job["chosen"], _SAMPLED) if harness.sample else job["chosen"]
    sides = {
        f"nnsight {peers.pinned('nnsight')}": edits_others.with_nnsight,
        f"TransformerLens {peers.pinned('transformer-lens')}": edits_others.with_transformer_lens,
    }
    python = peers.python()
    return [Other(name, harness.side(f, python=python)(job=part), chosen, 100) for name, f in sides.items()]


def compare(harness: Harness, job: Job, others: list[Other]) -> list[Row]:
    count, found = len(job["layers"]), []
    work = f"{count} edits of a {len(job['prompt'])}-token prompt, {harness.label(SMALL)}"
    for suffix, onednn in MATMULS.items():
        ours = harness.side(with_mechkit, onednn=onednn)(job=job)
        for other in others:
            same = agreement([ours.numbers[n] for n in other.chosen], other.found.numbers, _TOLERANCE, "gaps")
            theirs = other.found.extrapolated(count / len(other.chosen))
            sampled = f" ({len(other.chosen)} of {count} edits timed)" if len(other.chosen) < count else ""
            note = f"Edits, {other.name}: fastest in batches of {theirs.details['batch']}; logit {same}."
            target, notes = (None, []) if suffix else (other.target, [note])
            row = faster(work + suffix, ours, other.name + sampled, theirs, target, notes)
            if other.must_use_more_memory and target and None not in (ours.peak_bytes, theirs.peak_bytes):
                leaner = (ours.peak_bytes or 0) < (theirs.peak_bytes or 0)
                row = dataclasses.replace(row, target=f"{row.target}, less memory", met=row.met and leaner)
            found.append(row)
    return found


def with_mechkit(job: Job) -> Timed:
    """Through the engine, below the cache, and keeping no prefix: each repeat does all the work."""
    with loaded(job["model"]) as specimen:
        engine, edits = specimen.engine, edits_of(job)

        def logits(residual: torch.Tensor) -> torch.Tensor:
            return engine.readout.token_logits(residual, job["answers"])

        def work() -> list[float]:
            variants = [[Add(Site("resid_post", layer), vector)] for layer, vector in edits]
            seen = engine.capture([tuple(job["prompt"])], variants, [engine.final], reduce=logits)
            return edits_others.gaps(seen[engine.final][0, :, 0])

        work()
        return timed(work, repeats=edits_others.REPEATS)

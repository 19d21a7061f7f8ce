"""Saying how much work a sweep is before it starts."""

import functools
import time

from mechkit import progress
from mechkit.studies.steering.testbed import Steering, split_sizes, steering_layers

# The share of its full-length, full-depth cost that a generation takes, and of peak speed that it runs at.
_SHARE_COMPUTED = 0.55
_SHARE_OF_PEAK = 0.4
_WORTH_SAYING = 10


def announce(study: Steering, what: str, *, transfer: bool) -> None:
    shape, sizes = study.specimen.shape, study.sizes
    strengths = len(sizes.strengths) + (2 if sizes.refinement and not transfer else 0)
    generations = tokens = 0
    for task in study.data:
        sweeps = len(task.templates) * (len(task.templates) - 1 if transfer else 1)
        count = sweeps * split_sizes(len(task.pairs), sizes)[1] * len(steering_layers(study)) * strengths
        generations, tokens = generations + count, tokens + count * task.max_new_tokens

    placement = study.specimen.bench.placement
    operations = (
        2 * tokens * _SHARE_COMPUTED * (12 * shape.layers * shape.width + shape.vocabulary) * shape.width
    )
    seconds = operations / (_SHARE_OF_PEAK * _peak_speed(placement.device, placement.dtype))
    if seconds >= _WORTH_SAYING:
        progress.notice(
            f"{study.specimen.name}: {what} is {generations:,} generations over {len(study.data)} tasks: "
            f"roughly {_in_words(seconds)} on {placement.device}, less what is cached. "
            "It resumes if it is stopped."
        )


@functools.cache
def _peak_speed(device: str, dtype: str) -> float:
    """Operations per second of one matrix product."""
    import torch

    from mechkit.models.matmul import linear

    def timed(size: int) -> float:
        matrix = torch.ones(size, size, device=device, dtype=getattr(torch, dtype))
        start = time.perf_counter()
        linear(matrix, matrix)[0, 0].item()
        return time.perf_counter() - start

    # A larger product only while the smaller is too quick to time.
    for size in (768, 4096):
        if (seconds := min(timed(size) for _ in range(4))) > 1e-3:
            break
    return 2 * size**3 / seconds


def _in_words(seconds: float) -> str:
    if seconds < 90:
        return f"{round(seconds, -1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"

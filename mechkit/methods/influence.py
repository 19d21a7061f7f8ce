"""Each pair's part in the cosine of a mean difference, from which the cosine gets its interval."""

import torch
from torch import Tensor

from mechkit.methods.geometry import unit


def cosine_terms(differences: Tensor, directions: Tensor) -> Tensor:
    """[pairs, directions, layers], whose mean over pairs is cos(mean difference, direction).

    `differences` is [pairs, layers, width] and `directions` is [directions, width]. A term is the cosine
    plus its pair's first-order influence on it. Resampling the differences themselves would add their noise
    to the mean's length a second time, and so put most draws nearer to 0 than the cosine is.
    """
    mean, targets = differences.mean(0), unit(directions)
    cosines, length = targets @ unit(mean).T, mean.norm(dim=-1)
    along_mean = torch.linalg.vecdot(differences, unit(mean))
    influence = (differences @ targets.T).mT - cosines * along_mean[:, None]
    return cosines + torch.where(length > 0, influence / length, 0)

"""What a decoder reads by chance."""

import math

import numpy as np
from numpy.typing import NDArray

from mechkit.methods.stats import permutation_p

_PERMUTATIONS = 1000


def matching_p(matches: NDArray[np.bool_]) -> float:
    """A bound on the chance of as many hits as on the diagonal, were answers dealt to inputs at random.

    `matches` [inputs, inputs] says whether the guesses for a row's input hold a column's answer, so guesses
    that ignore the input earn nothing. The factorial moments of the count of hits are at most a Poisson
    variable's, and Markov's inequality on the best of them reaches far smaller p than sampling could.
    """
    hits, expected = int(matches.trace()), matches.sum() / len(matches)
    return float(math.prod(expected / count for count in range(hits, 0, -1) if count > expected))


def contrast_p(
    readings: NDArray[np.float64],
    embeddings: NDArray[np.float64],
    weights: NDArray[np.float64],
    rng: np.random.Generator,
) -> float:
    """How often the best of `readings` [n, width] leans as far along a contrast whose weights are shuffled.

    The contrast is the sum of `embeddings` [tokens, width] under `weights` [tokens].
    """
    dealt = np.vstack([weights, rng.permuted(np.tile(weights, (_PERMUTATIONS, 1)), axis=1)])
    lengths = np.sqrt((dealt @ (embeddings @ embeddings.T) * dealt).sum(1).clip(min=1e-60))
    peaks = (dealt @ (embeddings @ readings.T)).max(1) / lengths
    return permutation_p(peaks[1:], peaks[0])

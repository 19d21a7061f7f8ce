"""The effects that other claims describe. Where one is absent, those claims have nothing to describe."""

from mechkit import Gate

SMALLEST_SHIFT = 0.36
"""A tenth of the smallest shift in Table 6."""

SHIFT = Gate("framing.it-shift-positive", "a shift", interval_above=0)
REAL_PEAK = Gate("controls.alignment-beats-permutation", "a real peak of ρ")

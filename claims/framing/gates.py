"""The effects that other claims describe. Where one is absent, those claims have nothing to describe."""

from mechkit import Gate

SHIFT = Gate("framing.it-shift-positive", "a shift", interval_above=0)
REAL_PEAK = Gate("controls.alignment-beats-permutation", "a real peak of ρ")

"""The effects that other claims describe. Where one is absent, those claims have nothing to describe."""

from mechkit import Gate

VECTORS_STEER = Gate("controls.steering-beats-random", "vectors that steer", interval_above=0)
LENS_READS = Gate("controls.lens-reads", "a lens that reads")

"""Published values are Gemma-3-4B's unless they say otherwise."""

PAPER = "Decoded but Unused"

"""docs/circuits.md derives the bands."""

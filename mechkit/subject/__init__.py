"""`Subject`, the one way to run a checkpoint, and what it stands on: its cache and room for one model."""

"""Finding, loading and tokenising for checkpoints, and the one place that knows each architecture."""

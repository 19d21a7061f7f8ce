"""Statistics, probes, lenses and geometry. Arrays in, numbers out; nothing here knows a model or a paper."""

"""A report's figures, as SVG. Only `canvas` and the modules that draw on it import matplotlib."""

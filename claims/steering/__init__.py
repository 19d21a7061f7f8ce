"""A published range runs over the paper's six checkpoints."""

PAPER = "Steerable but Not Decodable"

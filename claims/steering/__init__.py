"""A published range runs over the paper's six checkpoints. IID: steered by the template's own vector."""

PAPER = "Steerable but Not Decodable"

"""The cache: content-addressed records (JSON) and tensors (safetensors). Nothing is pickled."""

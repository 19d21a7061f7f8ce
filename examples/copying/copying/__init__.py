"""A model copies a sequence that it has seen once, and does so in its later layers."""

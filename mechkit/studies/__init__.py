"""The papers' measurements: a protocol in, small typed records out.

Modules import torch inside their steps, so that a warm run, which only reads records, never loads it.
"""

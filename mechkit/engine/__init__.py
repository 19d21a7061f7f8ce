"""Capture, edits and steered decoding at the last token: a fast path, and a plain one that checks it."""

"""Capture, edits and edited decoding at the last token: a fast path, and a plain one that checks it."""

"""Readers for the files that users supply. Each returns frozen records or raises a one-line `InputError`."""

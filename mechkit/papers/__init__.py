"""Declaring a paper. This package knows what a paper consists of, and none in particular."""

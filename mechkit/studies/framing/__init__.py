"""The measurements of "Decoded but Unused", which also serve any other behaviour with two answers."""

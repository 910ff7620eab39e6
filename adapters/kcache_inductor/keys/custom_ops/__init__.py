"""Digests the custom ops and other outside code that a graph calls."""

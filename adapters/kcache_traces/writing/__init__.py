"""Observes a trace, and makes its read set."""

"""Completes PyTorch's graph keys and guards, so that they cover all that a compile reads."""

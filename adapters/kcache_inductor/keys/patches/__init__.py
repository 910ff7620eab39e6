"""Finds and digests what a program or a library has changed in PyTorch itself."""

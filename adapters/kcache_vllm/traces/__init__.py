"""What a trace of a model read, and the check that a pod would read the same."""

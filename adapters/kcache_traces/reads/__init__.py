"""What a trace has read, in a form that another process can read again and compare."""

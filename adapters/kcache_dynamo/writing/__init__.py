"""Records a trace, and makes an entry of it."""

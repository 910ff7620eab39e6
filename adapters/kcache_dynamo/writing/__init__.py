"""Records a frame's trace and compile, and makes its entry."""

"""A simulated camera, and the built-in scene that it films."""

"""A simulated camera with a real rig's imperfections, and the built-in scenes that it films."""

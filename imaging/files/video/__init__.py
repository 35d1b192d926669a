"""Reading, encoding and writing video files."""

"""Reading and writing arrays and video."""

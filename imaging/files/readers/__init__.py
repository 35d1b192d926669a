"""The readers of each input format. They give the stored counts, never rescaled or cut."""

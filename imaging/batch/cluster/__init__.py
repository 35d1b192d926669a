"""Batch decoding on a Dask cluster, in chunks that can be resumed."""

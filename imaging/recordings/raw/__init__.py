"""Raw recordings: measurements as sensor counts, in MCAP segments."""

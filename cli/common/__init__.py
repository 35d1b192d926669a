"""Options, parsing and console output that the commands share."""

"""The `subframes` command, one module per subcommand."""

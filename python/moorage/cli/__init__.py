"""The `moorage` command: one thin module per subcommand."""

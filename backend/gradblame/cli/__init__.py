"""The `gradblame` command, one module per subcommand."""

"""The `keras-augment` command. Keras is imported only once a subcommand runs."""

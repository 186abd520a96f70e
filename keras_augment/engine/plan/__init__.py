"""What a pipeline is going to do to a batch, worked out before it runs."""

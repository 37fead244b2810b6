"""What is measured while a simulation runs."""

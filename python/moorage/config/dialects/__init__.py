"""A reader for each scheduler's configuration file."""

"""What the live driver was told and what it decided, kept so that it can be replayed."""

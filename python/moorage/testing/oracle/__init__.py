"""What a scheduler's decisions are checked against."""

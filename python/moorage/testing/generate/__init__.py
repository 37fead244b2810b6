"""Drawing and shrinking test cases."""

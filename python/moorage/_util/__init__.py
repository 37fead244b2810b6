"""Reading files and writing text, for every other package."""

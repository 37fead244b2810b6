"""Finding plugins by name or file, and building a configuration's profiles from them."""

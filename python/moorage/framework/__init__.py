"""The plugin framework: hooks, how they are compiled, and the binding cycle."""

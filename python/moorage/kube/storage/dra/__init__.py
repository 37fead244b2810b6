"""Dynamic resource allocation: device classes, slices and claims, and the search for devices."""

"""Kubernetes objects on the event loop: a dump with its controllers, or a recording."""

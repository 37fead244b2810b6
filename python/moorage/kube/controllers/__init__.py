"""Kubernetes' controllers, as far as scheduling sees them: which pods they would make, and make again."""

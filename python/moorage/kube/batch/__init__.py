"""Gangs, queues and shared GPUs, as batch schedulers describe them on Kubernetes."""

"""Recordings: the calls that `moorage kube` made on its `Cluster`, saved so that they can be replayed."""

from moorage.plugins import BalancedAllocation


class NodeResourcesBalancedAllocation(BalancedAllocation):
    """`BalancedAllocation`, under the name that kube-scheduler gives it."""

"""The default plugins that look across nodes, written the slow and obvious way. They share nothing with the index."""

import math
from collections import Counter

from moorage import SKIP, kube
from moorage.kube.api.kinds import Namespace, ReplicaSet, Service
from moorage.kube.api.objects import Labels
from moorage.kube.api.selectors import HOSTNAME, ZONE, LabelSelector, has_untolerated_taint
from moorage.kube.api.specs import SpreadConstraint

SKEWED = "node(s) didn't match pod topology spread constraints"


def labels_of(node):
    return node.data.metadata.labels


class ImageLocality(kube.KubePlugin):
    def score(self, ask, node):
        nodes, images = self.context.nodes(), ask.data.info.images
        sizes = {
            it.id: {name: image.size_bytes for image in it.data.status.images for name in image.names} for it in nodes
        }
        shares = {image: sum(image in each for each in sizes.values()) / len(nodes) for image in images}
        total = sum(int(sizes[node.id].get(image, 0) * shares[image]) for image in images)
        least, most = 23 << 20, (1000 << 20) * len(images)
        return 100 * (min(max(total, least), most) - least) // (most - least)


class PodTopologySpread(kube.KubePlugin):
    """With kube-scheduler's own default constraints, and ReplicaSets as the only controllers."""

    weight = 2

    def filter(self, ask, node):
        info = ask.data.info
        hard = self._constraints(info, "DoNotSchedule")
        for each, selector in hard:
            if each.topology_key not in labels_of(node):
                return f"{SKEWED} (missing required label)"
            counts = self._by_domain(info, each, selector, hard)
            least = min(counts.values()) if len(counts) >= each.min_domains else 0
            itself = selector is not None and selector.matches(info.labels)
            if counts[labels_of(node)[each.topology_key]] + itself - least > each.max_skew:
                return SKEWED
        return None

    def pre_score(self, ask, nodes, state):
        info = ask.data.info
        if not (soft := self._constraints(info, "ScheduleAnyway")):
            return SKIP
        needed = soft if info.spread else []
        counted = [node for node in nodes if all(each.topology_key in labels_of(node) for each, _ in needed)]
        costs = dict.fromkeys((node.id for node in counted), 0.0)
        for each, selector in soft:
            key, counts = each.topology_key, self._by_domain(info, each, selector, needed)
            size = len(counted) if key == HOSTNAME else len({labels_of(node).get(key, "") for node in counted})
            for node in (node for node in counted if key in labels_of(node)):
                pods = self._on_node(info, selector, node) if key == HOSTNAME else counts[labels_of(node)[key]]
                costs[node.id] += pods * math.log(size + 2) + (each.max_skew - 1)
        costs = {name: int(cost + 0.5) for name, cost in costs.items()}
        least, most = min(costs.values(), default=0), max(costs.values(), default=0)
        state.update({name: 100 * (most + least - cost) // most if most else 100 for name, cost in costs.items()})
        return None

    def score(self, ask, node, state):
        return state.get(node.id, 0)

    def _constraints(self, info, when):
        if info.spread:
            own = (each for each in info.spread if each.when_unsatisfiable == when)
            return [(it, it.label_selector.narrowed(it.match_label_keys, "In", info.labels)) for it in own]
        labels, expressions = {}, ()
        for service in self.store.all(Service, info.namespace):
            labels |= service.spec.selector if service.spec.selector.items() <= info.labels.items() else {}
        if owner := info.controller and self.store.get(ReplicaSet, info.controller.name, info.namespace):
            owned = owner.spec.selector
            expressions = owned.narrowed(owned.match_labels, "In", owned.match_labels).match_expressions
        selector = LabelSelector(Labels(labels), expressions)
        defaults = [SpreadConstraint(3, HOSTNAME, when), SpreadConstraint(5, ZONE, when)]
        return [(each, selector) for each in defaults] if selector and when == "ScheduleAnyway" else []

    def _on_node(self, info, selector, node):
        present = (other.data.info for other in node.allocations if other.state != "releasing")
        return sum(it.namespace == info.namespace and bool(selector) and selector.matches(it.labels) for it in present)

    def _by_domain(self, info, constraint, selector, needed):
        counts = Counter()
        for node in self.context.nodes():
            labels, is_tainted = labels_of(node), has_untolerated_taint(node.data.spec.taints, info.tolerations)
            if (
                all(each.topology_key in labels for each in (constraint, *(each for each, _ in needed)))
                and (constraint.node_affinity_policy == "Ignore" or info.node_rules.matches(node.id, labels))
                and (constraint.node_taints_policy == "Ignore" or not is_tainted)
            ):
                counts[labels[constraint.topology_key]] += self._on_node(info, selector, node)
        return counts


class InterPodAffinity(kube.KubePlugin):
    weight = 2

    def filter(self, ask, node):
        info, labels, running = ask.data.info, labels_of(node), self._running()
        required = [term for term in info.terms if term.weight is None]
        needed = [term for term in required if not term.is_anti]

        def is_near(term, place):
            return term.topology_key in labels and place.get(term.topology_key) == labels[term.topology_key]

        wanted = [place for other, place in running if all(self._selects(term, other) for term in needed)]
        is_first = not any(term.topology_key in place for term in needed for place in wanted)
        may_start = is_first and all(self._selects(term, info) and term.topology_key in labels for term in needed)
        if not (may_start or all(any(is_near(term, place) for place in wanted) for term in needed)):
            return "node(s) didn't match pod affinity rules"
        for term in (term for term in required if term.is_anti):
            if any(is_near(term, place) and self._selects(term, other) for other, place in running):
                return "node(s) didn't match pod anti-affinity rules"
        theirs = ((term, place) for other, place in running for term in other.terms if term.weight is None)
        if any(term.is_anti and is_near(term, place) and self._selects(term, info) for term, place in theirs):
            return "node(s) didn't satisfy existing pods anti-affinity rules"
        return None

    def pre_score(self, ask, nodes, state):
        info, weights = ask.data.info, Counter()
        for other, place in self._running():
            own = [term for term in info.terms if term.weight and self._selects(term, other)]
            theirs = [term for term in other.terms if (term.weight or not term.is_anti) and self._selects(term, info)]
            for term in (term for term in own + theirs if term.topology_key in place):
                weights[term.topology_key, place[term.topology_key]] += (
                    -term.weight if term.is_anti else term.weight or 1
                )
        if not (weights and nodes):
            return SKIP
        sums = {node.id: sum(weights[label] for label in labels_of(node).items()) for node in nodes}
        least, most = min(sums.values()), max(sums.values())
        state.update({name: int(100 * ((total - least) / (most - least or 1))) for name, total in sums.items()})
        return None

    def score(self, ask, node, state):
        return state[node.id]

    def _running(self):
        return [(other.data.info, labels_of(node)) for node in self.context.nodes() for other in node.allocations]

    def _selects(self, term, info):
        pods, namespace = term.pods, self.store.get(Namespace, info.namespace)
        labels = {"kubernetes.io/metadata.name": info.namespace} | (namespace.metadata.labels if namespace else {})
        by_labels = pods.namespace_selector is not None and pods.namespace_selector.matches(labels)
        return (info.namespace in pods.namespaces or by_labels) and pods.labels.matches(info.labels)

"""The CRDs of PodGroups and Queues, cut down to their names and subresources, and calls on their objects."""

from contextlib import contextmanager

from tests.kube.live.harness import until

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Kind:
    def __init__(self, group, version, kind, *, has_status=True, is_namespaced=True):
        self._group, self._version, self._kind, self._plural = group, version, kind, f"{kind.lower()}s"
        self._has_status, self._is_namespaced = has_status, is_namespaced
        self.path = f"/apis/{group}/{version}{'/namespaces/default' if is_namespaced else ''}/{self._plural}"

    @contextmanager
    def installed(self, admin):
        """The CRD is removed afterwards, so that other tests' replicas do not act on it."""
        self._admin, name = admin, f"{self._plural}.{self._group}"
        version = {"name": self._version, "served": True, "storage": True}
        version["schema"] = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        version["subresources"] = {"status": {}} if self._has_status else {}
        spec = {"group": self._group, "names": {"kind": self._kind, "plural": self._plural}, "versions": [version]}
        spec["scope"] = "Namespaced" if self._is_namespaced else "Cluster"
        metadata = {"name": name, "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}}
        self._remove(name)
        admin.send("POST", DEFINITIONS, {"metadata": metadata, "spec": spec})
        discovery = f"/apis/{self._group}/{self._version}"
        until(
            lambda: (
                admin.exists(self.path)
                and admin.exists(discovery)
                and self._plural in str(admin.send("GET", discovery))
            )
        )
        try:
            yield self
        finally:
            self._remove(name)

    def create(self, name, **spec):
        kind = {"apiVersion": f"{self._group}/{self._version}", "kind": self._kind}
        self._admin.send("POST", self.path, kind | {"metadata": {"name": name}, "spec": spec})

    def all(self):
        return {each["metadata"]["name"]: each for each in self._admin.send("GET", self.path)["items"]}

    def status(self, name):
        return self.all().get(name, {}).get("status", {})

    def reaches(self, name, **fields):
        """The status, once it has these fields. None stands for an absent one."""

        def check():
            status = self.status(name)
            assert {field: status.get(field) for field in fields} == fields
            return status

        return until(check)

    def delete(self, name):
        self._admin.send("DELETE", f"{self.path}/{name}")

    def _remove(self, name):
        if self._admin.exists(f"{DEFINITIONS}/{name}"):
            self._admin.send("DELETE", f"{DEFINITIONS}/{name}")
            until(lambda: not self._admin.exists(f"{DEFINITIONS}/{name}"))


VOLCANO = Kind("scheduling.volcano.sh", "v1beta1", "PodGroup", has_status=False)
QUEUES = Kind("scheduling.volcano.sh", "v1beta1", "Queue", is_namespaced=False)
COSCHEDULING = Kind("scheduling.x-k8s.io", "v1alpha1", "PodGroup")

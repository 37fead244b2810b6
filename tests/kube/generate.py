"""Random Kubernetes objects that an API server would accept, from few enough values that they often meet."""

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NAMESPACES = ("default", "default", "default", "other")
APPS = ("web", "db", "cache")
IMAGES = {"one:1": 400 << 20, "two:latest": 900 << 20, "three:3": 90 << 20}
PRIORITIES = (0, 0, 10, 100)


def some(random, chance, make, most=2):
    return [make(random) for _ in range(random.randint(1, most))] if random.random() < chance else []


def pruned(mapping):
    return {key: value for key, value in mapping.items() if value not in (None, [], {})}


def taint(random):
    effect = random.choice(["NoSchedule", "PreferNoSchedule", "PreferNoSchedule"])
    return {"key": random.choice(["spot", "gpu"]), "value": "yes", "effect": effect}


def node(random, name):
    labels = {
        HOSTNAME: random.choices([name, "twin", None], [12, 2, 1])[0],
        ZONE: random.choice(["a", "a", "b", "b", "c", None]),
        "disk": random.choice(["ssd", "hdd"]),
        "gen": str(random.randint(1, 4)),
    }
    taints = {(each["key"], each["effect"]): each for each in some(random, 0.3, taint)}
    allocatable = {
        "cpu": random.choice(["2", "4", "7900m"]),
        "memory": random.choice(["4Gi", "8Gi", "15Gi"]),
        "pods": random.choice(["4", "110", "110"]),
        "nvidia.com/gpu": random.choice([None, "2", "4"]),
    }
    images = [{"names": [image], "sizeBytes": size} for image, size in IMAGES.items() if random.random() < 0.3]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": pruned(labels)},
        "spec": {"taints": list(taints.values()), "unschedulable": random.random() < 0.07},
        "status": {"capacity": pruned(allocatable), "allocatable": pruned(allocatable), "images": images},
    }


def node_term(random):
    if random.random() < 0.15:
        operator = random.choice(["In", "NotIn"])
        return {"matchFields": [{"key": "metadata.name", "operator": operator, "values": [f"n{random.randrange(5)}"]}]}
    key, operator, values = random.choice(
        [
            (ZONE, "In", ["a", "b"]),
            (ZONE, "NotIn", ["a"]),
            (ZONE, "Exists", []),
            ("gen", "Gt", ["1"]),
            ("gen", "Lt", ["4"]),
        ]
    )
    return {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}


def selector(random):
    expression = {"key": "app", "operator": random.choice(["In", "NotIn"]), "values": random.sample(APPS, 2)}
    choices = [{"matchLabels": {"app": random.choice(APPS)}}, {"matchExpressions": [expression]}, {}]
    return random.choices(choices, [8, 3, 1])[0]


def pod_term(random):
    scope = [
        {},
        {"namespaces": ["other"]},
        {"namespaceSelector": {}},
        {"namespaceSelector": {"matchLabels": {"team": "x"}}},
    ]
    keys = random.choices([{}, {"matchLabelKeys": ["rev"]}, {"mismatchLabelKeys": ["rev"]}], [8, 1, 1])[0]
    term = {"topologyKey": random.choice([HOSTNAME, HOSTNAME, ZONE, "disk"]), "labelSelector": selector(random)}
    return term | random.choices(scope, [6, 1, 1, 2])[0] | keys


def pod_rules(random, required, preferred):
    weighted = some(
        random, preferred, lambda _: {"weight": random.choice([1, 7, 50]), "podAffinityTerm": pod_term(random)}
    )
    return pruned({REQUIRED: some(random, required, pod_term), PREFERRED: weighted})


def constraint(random):
    when = random.choice(["DoNotSchedule", "ScheduleAnyway"])
    return pruned(
        {
            "maxSkew": random.choice([1, 1, 2]),
            "topologyKey": random.choice([HOSTNAME, ZONE, "disk"]),
            "whenUnsatisfiable": when,
            "minDomains": random.choice([None, None, 3]) if when == "DoNotSchedule" else None,
            "nodeAffinityPolicy": random.choice([None, None, "Ignore"]),
            "nodeTaintsPolicy": random.choice([None, None, "Honor"]),
            "matchLabelKeys": random.choice([None, None, None, ["rev"]]),
        }
    ) | {"labelSelector": selector(random)}


def container(random):
    requests = {"cpu": random.choice([None, "0", "250m", "500m", "1"]), "memory": random.choice([None, "300Mi", "1Gi"])}
    limits = {"nvidia.com/gpu": random.choices([None, "1", "2"], [10, 2, 1])[0]}
    port = {"containerPort": 80, "hostPort": 80, "hostIP": random.choice(["0.0.0.0", "10.0.0.1", "10.0.0.2"])}
    return {
        "image": random.choice(["one:1", "two", "three:3", "four:4"]),
        "resources": {"requests": pruned(requests), "limits": pruned(limits)},
        "ports": [port] if random.random() < 0.15 else [],
    }


def pod_spec(random):
    terms = some(random, 0.15, node_term)
    preferred = some(random, 0.2, lambda _: {"weight": random.choice([3, 40]), "preference": node_term(random)})
    affinity = {
        "nodeAffinity": pruned({REQUIRED: terms and {"nodeSelectorTerms": terms}, PREFERRED: preferred}),
        "podAffinity": pod_rules(random, 0.1, 0.15),
        "podAntiAffinity": pod_rules(random, 0.1, 0.15),
    }
    constraints = {(each["topologyKey"], each["whenUnsatisfiable"]): each for each in some(random, 0.35, constraint, 3)}
    starters = [
        each | {"name": f"init{index}", "ports": []} | random.choice([{}, {"restartPolicy": "Always"}])
        for index, each in enumerate(some(random, 0.15, container))
    ]
    return pruned(
        {
            "containers": [container(random) | {"name": "main"}],
            "initContainers": starters,
            "nodeSelector": {"disk": "ssd"} if random.random() < 0.1 else None,
            "affinity": pruned(affinity),
            "tolerations": some(
                random, 0.3, lambda _: {"key": random.choice(["spot", "gpu", ""]), "operator": "Exists"}
            ),
            "topologySpreadConstraints": list(constraints.values()),
            "priority": random.choice(PRIORITIES),
        }
    )


def pod_labels(random):
    return pruned({"app": random.choice(APPS), "rev": random.choice(["1", "2", None])})


def pod(random, name):
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "set", "uid": "u", "controller": True}
    metadata = {"name": name, "namespace": random.choice(NAMESPACES), "labels": pod_labels(random)}
    metadata["ownerReferences"] = [owner] if random.random() < 0.15 else []
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(random), "status": {}}


def other(random):
    """A namespace, a service, an owner or a budget. Their names repeat, so most are updates."""
    labels = {"app": random.choice(APPS)}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": "one:1"}]}}
    version, kind, name, body = random.choice(
        [
            ("v1", "Namespace", random.choice(NAMESPACES), {}),
            ("v1", "Service", "front", {"spec": {"selector": labels, "ports": [{"port": 80}]}}),
            ("apps/v1", "ReplicaSet", "set", {"spec": {"selector": {"matchLabels": labels}, "template": template}}),
            (
                "policy/v1",
                "PodDisruptionBudget",
                random.choice(["first", "second"]),
                {"spec": {"selector": selector(random)}, "status": {"disruptionsAllowed": random.randrange(3)}},
            ),
        ]
    )
    place = {"labels": {"team": random.choice("xy")}} if kind == "Namespace" else {"namespace": "default"}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **place}, **body}

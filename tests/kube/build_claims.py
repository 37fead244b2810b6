"""Objects of storage and of dynamic resource allocation, in a line."""

from tests.kube.build import HOSTNAME, ZONE

DRIVER, CSI = "gpu.example.com", "csi.example.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def thing(version, kind, name, metadata=(), **fields):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name, **dict(metadata)}, **fields}


def nodes_with(key, *values):
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": list(values)}]}]}


def owned_by(pod):
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod, "controller": True}]}


def mounting(*claims):
    return [{"name": f"v{index}", "persistentVolumeClaim": {"claimName": name}} for index, name in enumerate(claims)]


def volume(name, size=10, on=None, zone=None, claim=None, metadata=(), **spec):
    where = nodes_with(HOSTNAME, on) if on else nodes_with(ZONE, zone) if zone else None
    spec = {
        "capacity": {"storage": f"{size}Gi"},
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "late",
        "csi": {"driver": CSI, "volumeHandle": name},
        "nodeAffinity": where and {"required": where},
        "claimRef": claim and {"namespace": "default", "name": claim},
        **spec,
    }
    status = {"phase": "Bound" if claim else "Available"}
    return thing("v1", "PersistentVolume", name, metadata, spec=spec, status=status)


def volume_claim(name, size=10, bound=None, selected=None, metadata=(), phase=None, **spec):
    annotations = {"pv.kubernetes.io/bind-completed": "yes"} if bound else {}
    annotations |= {SELECTED_NODE: selected} if selected else {}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{size}Gi"}},
        "storageClassName": "late",
        "volumeName": bound,
        **spec,
    }
    metadata = {"namespace": "default", "annotations": annotations, **dict(metadata)}
    status = {"phase": phase or ("Bound" if bound else "Pending")}
    return thing("v1", "PersistentVolumeClaim", name, metadata, spec=spec, status=status)


def bound_pair(name, **options):
    return volume(f"pv-{name}", claim=name, **options), volume_claim(name, bound=f"pv-{name}")


def storage_class(name="late", provisioner="kubernetes.io/no-provisioner", zones=(), mode="WaitForFirstConsumer"):
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else []
    fields = {"provisioner": provisioner, "volumeBindingMode": mode, "allowedTopologies": allowed}
    return thing("storage.k8s.io/v1", "StorageClass", name, **fields)


def csi_driver(tracks_capacity=True):
    return thing("storage.k8s.io/v1", "CSIDriver", CSI, spec={"storageCapacity": tracks_capacity})


def capacity(zone, size, class_name="late", **fields):
    fields |= {"storageClassName": class_name, "capacity": f"{size}Gi", "nodeTopology": {"matchLabels": {ZONE: zone}}}
    return thing("storage.k8s.io/v1", "CSIStorageCapacity", zone, {"namespace": "default"}, **fields)


def csi_node(name, limit, driver=CSI):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    return thing("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def attachment(volume_name, node):
    spec = {"attacher": CSI, "nodeName": node, "source": {"persistentVolumeName": volume_name}}
    return thing("storage.k8s.io/v1", "VolumeAttachment", f"at-{volume_name}", spec=spec)


def claiming(*claims):
    return [{"name": f"c{index}", "resourceClaimName": name} for index, name in enumerate(claims)]


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def attribute(name):
    return f'device.attributes["{DRIVER}"].{name}'


def device_class(name="gpu", where=f'device.driver == "{DRIVER}"', metadata=(), **spec):
    return thing("resource.k8s.io/v1", "DeviceClass", name, metadata, spec={"selectors": cel(where), **spec})


def device(**attributes):
    types = {str: "string", bool: "bool", int: "int"}
    return {"attributes": {name: {types[type(value)]: value} for name, value in attributes.items()}}


def counter_set(name, **counters):
    return {"name": name, "counters": {each: {"value": str(value)} for each, value in counters.items()}}


def drawing(set_name, **counters):
    return {"consumesCounters": [{"counterSet": set_name, "counters": counter_set("", **counters)["counters"]}]}


def shareable(**capacities):
    """Each capacity is a value, or a value and its request policy."""
    pairs = {name: each if isinstance(each, tuple) else (each, None) for name, each in capacities.items()}
    capacity = {name: {"value": str(value), "requestPolicy": policy} for name, (value, policy) in pairs.items()}
    return {"allowMultipleAllocations": True, "capacity": capacity}


# Each MIG profile of an A100: its compute slices, its memory slices, and where those may start.
MIG = {"1g": (1, 1, range(7)), "2g": (2, 2, (0, 2, 4)), "3g": (3, 4, (0, 4)), "4g": (4, 4, (0,)), "7g": (7, 8, (0,))}


def mig_slices(node, gpus=1, shape="split"):
    """A node's GPUs as NVIDIA's driver lists them: with the counters in slices of their own, or as in 1.34."""
    slices, pool = [], {"name": node, "resourceSliceCount": gpus * (2 if shape == "split" else 1)}
    for gpu in (f"gpu{index}" for index in range(gpus)):
        sets = [counter_set(gpu, **_mig_counters(7, 8, 0))]
        listed = [
            {"name": f"{gpu}-{profile}-{start}", **device(profile=profile, parent=gpu)}
            | drawing(gpu, **_mig_counters(compute, memory, start))
            for profile, (compute, memory, starts) in MIG.items()
            for start in starts
        ]
        if shape == "split":
            slices.append(devices(f"{node}-{gpu}-counters", [], pool=pool, nodeName=node, sharedCounters=sets))
        own = {} if shape == "split" else {"sharedCounters": sets}
        slices.append(devices(f"{node}-{gpu}", listed, pool=pool, nodeName=node, **own))
    return slices


def _mig_counters(compute, memory, start):
    slices = {f"memory-slice-{index}": 1 for index in range(start, start + memory)}
    return {"multiprocessors": 14 * compute, "memory": f"{5 * memory}Gi", **slices}


def partition(profile, count=1, name="r"):
    return request(name, count, f'{attribute("profile")} == "{profile}"')


def devices(name, listed, zone=None, pool=(), **spec):
    """A slice on the node `name`, or in a zone. `listed` may be a number of plain devices."""
    listed = [{}] * listed if isinstance(listed, int) else listed
    spec = {
        "driver": DRIVER,
        "pool": {"name": name, "generation": 1, "resourceSliceCount": 1, **dict(pool)},
        "devices": [{"name": f"d{index}", **each} for index, each in enumerate(listed)],
        **({"nodeSelector": nodes_with(ZONE, zone)} if zone else {"nodeName": name}),
        **spec,
    }
    return thing("resource.k8s.io/v1", "ResourceSlice", name, spec=spec)


def subrequest(name="r", count=1, where=None, **fields):
    amount = {"allocationMode": "All"} if count == "All" else {"count": count}
    return {"name": name, "deviceClassName": "gpu", "selectors": cel(where) if where else [], **amount, **fields}


def request(name="r", count=1, where=None, **fields):
    exactly = subrequest(name, count, where, **fields)
    return {"name": exactly.pop("name"), "exactly": exactly}


def device_claim(name, *requests, holds=(), metadata=(), **fields):
    """`holds` is a node, which is also the pool, and the names of devices."""
    spec = {"devices": {"requests": list(requests) or [request()], **fields}}
    status = {}
    if holds:
        results = [{"request": "r", "driver": DRIVER, "pool": holds[0], "device": each} for each in holds[1:]]
        status = {"allocation": {"devices": {"results": results}, "nodeSelector": nodes_with(HOSTNAME, holds[0])}}
    metadata = {"namespace": "default", **dict(metadata)}
    return thing("resource.k8s.io/v1", "ResourceClaim", name, metadata, spec=spec, status=status)


def asking(pod, amounts):
    pod["spec"]["containers"][0]["resources"]["requests"] |= amounts
    return pod

"""Whether a gang fits its cluster: now, once others have finished, or never."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from muster.diagnosis.capacity import reshaping
from muster.diagnosis.capacity.amounts import Amounts, footprint, is_device, show, show_all
from muster.diagnosis.capacity.barriers import barriers
from muster.diagnosis.capacity.cluster import ClusterFacts, Gang, full_name
from muster.diagnosis.capacity.placement import (
    Claim,
    Room,
    claim_of,
    fits,
    has_pod_affinity,
    rooms_of,
)
from muster.diagnosis.findings import Finding
from muster.diagnosis.wording import counted, either, listing
from muster.objects import Obj, dig, namespace_of, owners_of

_MOST_LINES = 8


def fit_findings(gang: Gang, cluster: ClusterFacts) -> list[Finding]:
    """Nothing if the gang fits now, or if the nodes are not known."""
    if cluster.nodes is None or not gang.demands:
        return []
    now = rooms_of(cluster.nodes, cluster.pods)
    claims_now = [claim_of(demand, cluster.nodes, lambda _: True) for demand in gang.demands]
    if fits(claims_now, now):
        return []
    claims = _lasting_claims(gang, cluster.nodes)
    staying = [pod for pod in cluster.pods if _is_fixture(pod) or full_name(pod) in gang.members]
    submitter = [pod for pod in cluster.pods if full_name(pod) == gang.submitter]
    if not fits(claims, emptied := rooms_of(cluster.nodes, staying)):
        finding = _never(claims, emptied)
    elif not fits(claims, beside := rooms_of(cluster.nodes, [*staying, *submitter])):
        finding = _held_by_submitter(claims, beside, submitter[0])
    else:
        finding = _busy(claims_now, now, gang)
    hope = f"the queue {gang.queue} may supply nodes" if gang.queue else cluster.autoscaler
    if hope:
        return [replace(finding, severity="warning", message=f"{finding.message}, but {hope}")]
    return [finding]


def copies_that_fit(gang: Gang, cluster: ClusterFacts, wanted: int) -> int | None:
    """How many such gangs, up to `wanted`, the idle cluster runs at once. None if not known."""
    if cluster.nodes is None:
        return None
    staying = [pod for pod in cluster.pods if _is_fixture(pod) or full_name(pod) == gang.submitter]
    claims, rooms = _lasting_claims(gang, cluster.nodes), rooms_of(cluster.nodes, staying)

    def hold(copies: int) -> bool:
        return fits([claim._replace(wanted=claim.wanted * copies) for claim in claims], rooms)

    return max(reshaping.most(wanted, hold), 0)


def _lasting_claims(gang: Gang, nodes: Sequence[Obj]) -> list[Claim]:
    return [claim_of(demand, nodes, lambda barrier: not barrier.passing) for demand in gang.demands]


def _is_fixture(pod: Obj) -> bool:
    """Part of the node, and not a workload that will end."""
    owners = {owner["kind"] for owner in owners_of(pod)}
    return namespace_of(pod) == "kube-system" or bool(owners & {"DaemonSet", "Node"})


def _never(claims: Sequence[Claim], rooms: Sequence[Room]) -> Finding:
    culprit = _culprit(claims, rooms)
    shapes = list(reshaping.smaller_shapes(claims, rooms))
    unbarred = [claim._replace(allowed=frozenset(room.name for room in rooms)) for claim in claims]
    if rooms and (not culprit.allowed or (not shapes and fits(unbarred, rooms))):
        return _barred(claims, culprit, rooms)
    fixes = [
        *shapes,
        *reshaping.tolerations(claims, rooms),
        *_absent_devices(culprit, rooms),
        *_rules_apart(culprit),
    ]
    return Finding(
        code="insufficient-resources",
        severity="error",
        where=culprit.demand.where,
        message=f"{_asked(claims, culprit, rooms)}, which can never fit this cluster's nodes",
        evidence=_node_lines(culprit, rooms, "can give"),
        fix=either(fixes) or "add nodes, or ask for less",
    )


def _barred(claims: Sequence[Claim], culprit: Claim, rooms: Sequence[Room]) -> Finding:
    nodes = "every node that has room" if culprit.allowed else "every node"
    fixes = [
        *reshaping.tolerations(claims, rooms),
        *reshaping.other_selector(claims, culprit, rooms),
    ]
    return Finding(
        code="no-matching-node",
        severity="error",
        where=culprit.demand.where,
        message=f"{nodes} is closed to {culprit.demand.name}",
        evidence=_node_lines(culprit, rooms, "can give"),
        fix=either(fixes) or "loosen the pod's nodeAffinity, or remove its nodeName",
    )


def _held_by_submitter(claims: Sequence[Claim], rooms: Sequence[Room], holder: Obj) -> Finding:
    culprit = _culprit(claims, rooms)
    scarce = _scarce(claims, rooms)
    held = {name: amount for name, amount in footprint(holder).items() if name in scarce}
    return Finding(
        code="insufficient-resources",
        severity="error",
        where=culprit.demand.where,
        message=(
            f"{_asked(claims, culprit, rooms)}, and {show_all(held) or 'the room'} is held by pod "
            f"{full_name(holder)}, which submitted this run: while it waits for the run, "
            "that will never be freed"
        ),
        evidence=_node_lines(culprit, rooms, "has free"),
        fix=(
            f"take {listing(held) or 'the resources'} off the pod that submits the run: "
            "what it asks for does not pass to the job's pods"
        ),
    )


def _busy(claims: Sequence[Claim], rooms: Sequence[Room], gang: Gang) -> Finding:
    culprit = _culprit(claims, rooms)
    holders = _holders(claims, rooms, gang)
    lines = [f"pod {name} holds {show_all(held)}" for name, held in holders.items()]
    state = f"that is held by {listing(f'pod {name}' for name in holders)}"
    return Finding(
        code="insufficient-resources" if culprit.allowed else "no-matching-node",
        severity="warning",
        where=culprit.demand.where,
        message=(
            f"{_asked(claims, culprit, rooms)}, which the cluster has but cannot give now"
            + (f": {state}" if holders else "")
        ),
        evidence=(*_node_lines(culprit, rooms, "has free"), *_shortened(lines)),
        fix=either(
            [
                "wait for them to finish" if holders else "wait for the nodes to come back",
                *reshaping.fewer_replicas(claims, rooms),
            ]
        ),
    )


def _culprit(claims: Sequence[Claim], rooms: Sequence[Room]) -> Claim:
    """A role that does not fit even alone, or else the one with the most pods."""
    return max(claims, key=lambda c: (not c.allowed, not fits([c], rooms), c.wanted))


def _asked(claims: Sequence[Claim], culprit: Claim, rooms: Sequence[Room]) -> str:
    """`2 Worker pods ask for 1 nvidia.com/gpu each`"""
    scarce = _scarce(claims, rooms)
    together = [claim for claim in claims if scarce & claim.needs.keys()]
    phrases = []
    for claim in together if fits([culprit], rooms) and together else [culprit]:
        count = claim.wanted + claim.demand.placed
        needs = show_all({k: n for k, n in claim.needs.items() if k in scarce and k != "pods"})
        name = claim.demand.name
        phrases.append(
            f"{name} asks for {needs or 'a node'}"
            if count == 1
            else f"{count} {name} pods ask for {needs or 'a place'} each"
        )
    return listing(phrases)


def _scarce(claims: Sequence[Claim], rooms: Sequence[Room]) -> set[str]:
    """The resources that would keep the gang out by themselves, or else all that it asks for."""
    names = {name for claim in claims for name in claim.needs}
    counted_only = [_without_rules(claim) for claim in claims]
    alone = {
        name
        for name in names
        if not fits(
            [c._replace(needs={name: c.needs[name]}) for c in counted_only if name in c.needs],
            rooms,
        )
    }
    return alone or names


def _without_rules(claim: Claim) -> Claim:
    return claim._replace(demand=claim.demand._replace(pod={**claim.demand.pod, "spec": {}}))


def _holders(claims: Sequence[Claim], rooms: Sequence[Room], gang: Gang) -> dict[str, Amounts]:
    """Other people's pods that hold what is scarce, the greediest first."""
    scarce = sorted(_scarce(claims, rooms), key=lambda name: (not is_device(name), name))
    if len(scarce) > 1:
        scarce = [name for name in scarce if name != "pods"]
    held = {}
    for room in rooms:
        if any(room.name in claim.allowed for claim in claims):
            for pod in room.residents:
                share = {name: n for name, n in footprint(pod).items() if name in scarce}
                if share and not _is_fixture(pod) and full_name(pod) not in gang.members:
                    held[full_name(pod)] = share
    ranked = sorted(held, key=lambda pod: [-held[pod].get(name, 0) for name in scarce])
    return {pod: held[pod] for pod in ranked}


def _node_lines(claim: Claim, rooms: Sequence[Room], verb: str) -> tuple[str, ...]:
    """What stands in the way on each node. Nodes with the same story share a line."""
    stories = defaultdict(list)
    for room in sorted(rooms, key=lambda room: room.name not in claim.allowed):
        faults = [barrier.text for barrier in barriers(claim.demand.pod, room.node)]
        faults += [
            f"is short of {show_all({name: lack})} ({verb} {show(room.left(name), name)})"
            for name, lack in room.shortfall(claim.needs).items()
        ]
        fitting = counted(room.slots(claim.needs), f"{claim.demand.name} pod")
        stories["; ".join(faults) or f"has room for {fitting}"].append(room.name)
    lines = [
        f"{listing(names)}: {'each ' * (len(names) > 1)}{story}" for story, names in stories.items()
    ]
    return _shortened(lines) or ("the cluster has no nodes",)


def _shortened(lines: Sequence[str]) -> tuple[str, ...]:
    rest = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return (*lines[:_MOST_LINES], *rest)


def _absent_devices(claim: Claim, rooms: Sequence[Room]) -> Iterator[str]:
    offered = {
        name
        for room in rooms
        for name, amount in dig(room.node, "status", "allocatable", default={}).items()
        if is_device(name) and amount != "0"
    }
    for name in filter(is_device, claim.needs.keys() - offered):
        others = f", or ask for {listing(sorted(offered))}" if offered else ""
        yield (
            f"remove {name} from `resources`{others}: no node offers it "
            "(if one has the hardware, its device plugin is not running)"
        )


def _rules_apart(claim: Claim) -> Iterator[str]:
    if has_pod_affinity(claim.demand.pod):
        yield "make the pod's podAffinity and podAntiAffinity preferred rather than required"

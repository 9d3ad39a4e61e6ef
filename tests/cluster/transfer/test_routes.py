"""The ways in which data reaches a cluster."""

import json
import random
import signal

import pytest

from tests.support.trees import harvest, plant
from tests.support.waiting import wait_until

COPY = ["--", "sh", "-c", 'cp -r "$MUSTER_INPUT_DATA"/. "$MUSTER_OUTPUT_MODEL"']
DATA = {"big": random.Random(0).randbytes(9 * 2**20), "small": b"text"}
IN_AND_OUT = ["--input", "data=data", "--output", "model=out"]


@pytest.fixture
def run(k8s, volumes):
    plant(k8s.directory / "data", DATA)
    return ["run", "--image", k8s.image, "--storage-class", volumes.storage_class]


@pytest.mark.frameworks
def test_through_a_store_whose_keys_never_reach_the_cluster(k8s, run, minio, cluster):
    def muster(*args):
        return k8s(*args, env=minio.environment)

    def run_as(name):
        flags = ["--input", "data=data", "--output", f"model={name}", "--name", name]
        done = muster(*run, *flags, "--store", "s3://bucket/staging", *COPY)
        assert harvest(k8s.directory / name) == DATA
        return done

    first = run_as("one")
    pieces = minio.keys("staging/muster/v1/pieces")
    assert len(pieces) == 3
    everything = cluster.get("pods,secrets,configmaps,pytorchjobs", namespace=k8s.namespace)
    assert minio.secret not in json.dumps(everything) + first.stdout + first.stderr

    minio.write(next(key for key in pieces if minio.read(key) == b"text"), b"rot!")
    assert "input data: 2 files, 9.44 MB, of which 4 B had to be sent" in run_as("two").stderr
    muster("delete", "one")
    assert minio.keys("staging/muster/v1/pieces") == pieces
    muster("delete", "two")
    assert minio.keys() == []


def test_by_a_claim_that_is_mounted_here_too(k8s, volumes, cluster):
    team = plant(volumes.claim("team"), {"shared/x": "1"})
    plant(k8s.directory / "data", DATA)
    flags = ["--image", k8s.image, "--volume-claim", "team", "--mount", f"team={team}"]
    flags += [*IN_AND_OUT, "--input", f"there={team}/shared", "--rm"]
    done = k8s("run", *flags, *COPY[:-1], f'{COPY[-1]}; cat "$MUSTER_INPUT_THERE/x"')
    assert done.stdout == "master-0 | 1\n" and "input there" not in done.stderr
    assert harvest(k8s.directory / "out") == DATA
    assert harvest(team) == {"shared/x": b"1"}
    assert [claim["metadata"]["name"] for claim in volumes.claims()] == ["team"]
    events = cluster.get("events", namespace=k8s.namespace)
    assert not any("mover" in event["involvedObject"]["name"] for event in events)


def test_a_large_project_goes_by_the_volume_and_one_node_holds_it(k8s, run, cluster):
    files = {**DATA, ".gitignore": "secret\n", "secret": "", "run.sh": "ls -A; touch made"}
    project = plant(k8s.directory / "project", files)
    flags = ["--code", project, "--workers", 2, "--access-mode", "ReadWriteOnce", "--name", "j"]
    k8s(*run, *flags, "--", "sh", "run.sh")
    listing = k8s("logs", "j", "--replica", "worker-0").stdout
    assert listing.split() == [".gitignore", "big", "run.sh", "small"]
    pods = cluster.get("pods", namespace=k8s.namespace)
    assert len({p["spec"]["nodeName"] for p in pods if p["metadata"]["name"][0] == "j"}) == 1


def test_an_interrupted_upload_resumes(k8s, run, volumes):
    plant(k8s.directory / "data", {"huge": random.Random(1).randbytes(200 * 2**20)})
    command = [*run, "--name", "j", "--input", "data=data", "--", "sh", "-c"]
    command.append('wc -c < "$MUSTER_INPUT_DATA/huge"')
    started = k8s.start(*command)
    wait_until(
        lambda: any(
            p.stat().st_size > 100 * 2**20 for p in volumes.folder.glob("**/partial/*/huge")
        ),
        what="half of it to arrive",
    )
    started.finish(send=signal.SIGINT, code=130)
    assert "Run it again with --name j" in started.stderr

    done = k8s(*command)
    assert done.stdout == f"master-0 | {200 * 2**20}\n"
    assert "had to be sent" in done.stderr and len(volumes.claims()) == 1


def test_a_volume_that_cannot_be_had_is_explained_and_given_back(k8s, run, volumes):
    started = k8s.start(*run, "--volume-size", "1Pi", *IN_AND_OUT, *COPY)
    started.until_it_says("--storage-class, --access-mode and --volume-claim choose the volume")
    started.finish(send=signal.SIGINT, code=130)
    wait_until(lambda: not volumes.claims(), what="the claim to go")

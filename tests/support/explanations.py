"""Jobs that go wrong on purpose, and what `muster why` says of them."""

from textwrap import dedent

from tests.support.manifests import pytorch_job
from tests.support.waiting import wait_until


def python(script):
    return ["python", "-c", dedent(script)]


def job_running(muster, command, *, container=None, pod=None, **fields):
    main = {"image": muster.image, "command": command, **(container or {})}
    pod = {"terminationGracePeriodSeconds": 0, **(pod or {})}
    return pytorch_job(container=main, pod=pod, **fields)


def why(muster, *arguments, **settings):
    return muster.json("why", *arguments, **settings)["findings"]


def codes(findings):
    return [finding["code"] for finding in findings]


def eventually(muster, code, *arguments, **settings):
    """The findings, once `code` is the first of them."""
    seen = []

    def leads():
        seen[:] = why(muster, *arguments, **settings)
        return codes(seen)[:1] == [code]

    try:
        wait_until(leads, what=code, timeout=150)
    except AssertionError as error:
        raise AssertionError(f"{error}; the last answer was {seen}") from None
    return seen

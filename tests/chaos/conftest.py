import os
import random

import pytest

from tests.chaos.evidence import Evidence

SEED = os.environ.get("MUSTER_CHAOS_SEED") or "1"
JOBS = int(os.environ.get("MUSTER_CHAOS_JOBS") or 100)


@pytest.fixture
def chance():
    """The seed fixes the jobs and the order of the faults, though not the moment of each."""
    print(f"\nMUSTER_CHAOS_SEED={SEED} MUSTER_CHAOS_JOBS={JOBS}")
    return random.Random(SEED)


@pytest.fixture
def size():
    return JOBS


@pytest.fixture
def evidence(tmp_path):
    return Evidence(tmp_path / "evidence")

from datetime import timedelta

import pytest

from tests.support.manifests import pytorch_job
from tests.support.world import World


@pytest.mark.parametrize(("finalizers", "attempts"), [(None, {"master-0": 1}), (["theirs"], {})])
def test_a_forced_deletion_that_was_left_half_done_is_finished(finalizers, attempts):
    world = World(pytorch_job(workers=0), lost_node_wait=timedelta(seconds=1)).run()
    world.delete_pod("master-0").settle().tick(31)
    half_done = {"deletionGracePeriodSeconds": 0, "finalizers": finalizers}
    assert world.patch_pod("master-0", {"metadata": half_done}).settle().attempts == attempts

import re

import pytest

from tests.support.needs import REPOSITORY, outside_material


@pytest.mark.frameworks
@pytest.mark.timeout(900)
def test_two_ranks_with_half_the_images_each_reach_the_same_high_accuracy(local):
    claim = f"mnist={outside_material('data/mnist')}"
    output = local("run", "examples/mnist/job.yaml", "--mount", claim, cwd=REPOSITORY).stdout
    assert output.count("samples=30000 steps=469") == 2
    first, second = re.findall(r"epoch=3 accuracy=([\d.]+)", output)
    assert float(first) == float(second) >= 0.985

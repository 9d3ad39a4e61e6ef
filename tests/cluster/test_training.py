import re

from tests.support.frameworks import example
from tests.support.needs import need


def test_the_example_learns_all_digits_with_each_rank_on_its_own_node(k8s, cluster):
    need(cluster.lab, "nodes that see the repository")
    same_job = {"matchLabels": {"training.kubeflow.org/job-name": "digits"}}
    rule = {"labelSelector": same_job, "topologyKey": "kubernetes.io/hostname"}
    job = example("pytorch/job.yaml")
    for role in job.roles.values():
        role.template["spec"]["affinity"] = {
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}
        }
    ran = k8s("run", k8s.write(job.obj), "--image", k8s.image)
    first, second = re.findall(r"accuracy=([\d.]+)", ran.stdout)
    assert float(first) == float(second) > 0.9
    pods = cluster.get("pods", namespace=k8s.namespace)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2

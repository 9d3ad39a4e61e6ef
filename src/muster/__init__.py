"""Distributed training from Kubeflow manifests, on a laptop or on Kubernetes.

The public interface is the `muster` command. The modules of this package are private.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]

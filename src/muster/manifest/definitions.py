"""The types of Kubernetes' published schema, which `tools/update-schema` extracts."""

import json
import pkgutil
from functools import cache

from muster.objects import Obj


def dereference(schema: Obj) -> Obj:
    """The definition that `{"$ref": "PodSpec"}` names. Keywords beside the reference win."""
    return {**_definitions()[schema["$ref"]], **schema} if "$ref" in schema else schema


@cache
def _definitions() -> dict[str, Obj]:
    packaged = pkgutil.get_data("muster.manifest", "kubernetes_schema.json")
    assert packaged is not None, "the package's loader cannot read data files"
    definitions: dict[str, Obj] = json.loads(packaged)["definitions"]
    return definitions

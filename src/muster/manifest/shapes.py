"""The schemas of plain values, from which each kind's own is built."""

from muster.objects import Obj

TEXT: Obj = {"type": "string"}
FLAG: Obj = {"type": "boolean"}
COUNT: Obj = {"type": "integer", "format": "int32", "minimum": 0}
POSITIVE: Obj = {**COUNT, "minimum": 1}
ANY_OBJECT: Obj = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}

"""A fix written as the lines to change."""

from collections.abc import Iterable
from textwrap import indent

from muster.manifest.problems import FieldPath, format_path
from muster.objects import Obj


def edit(advice: str, path: FieldPath, fields: Obj, *, also: Iterable[FieldPath] = ()) -> str:
    """`advice`, then the `fields` to set under `path`, and under each of `also`."""
    from muster.manifest.writing import to_yaml  # a tenth of the cost of starting a local run

    places = "\nand under ".join(format_path(each) for each in (path, *also))
    return f"{advice}. Under {places}:\n{indent(to_yaml(fields), '  ').rstrip()}"

"""A value as it was written: its line, and for a scalar the characters that were typed."""

from typing import Any, NamedTuple

from muster.manifest.problems import FieldPath

Scalar = str | int | float | bool | None


class Node(NamedTuple):
    content: "Scalar | list[Node] | dict[str, Node]"
    line: int
    """Counted from 1. A field's line is that of its name, wherever its value starts."""
    text: str = ""

    def to_value(self) -> Any:
        """Plain data. Aliases share nodes, but each gets a value of its own."""
        if isinstance(self.content, dict):
            return {key: node.to_value() for key, node in self.content.items()}
        if isinstance(self.content, list):
            return [node.to_value() for node in self.content]
        return self.content

    def nearest(self, path: FieldPath) -> "Node":
        """The node at `path`, or its closest ancestor that was written."""
        node = self
        for step in path:
            match node.content, step:
                case dict(fields), str(key) if key in fields:
                    node = fields[key]
                case list(items), int(index) if 0 <= index < len(items):
                    node = items[index]
                case _:
                    break
        return node

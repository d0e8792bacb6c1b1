"""Tables, and values as a config would spell them."""

from collections.abc import Iterable, Mapping, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The table as one block of a page, or no block if it has no rows."""
    lines = [_line(row) for row in rows]
    if not lines:
        return []
    return ["\n".join([_line(header), _line(["---"] * len(header)), *lines])]


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def literal(value: object) -> str:
    """Python's source for a default. Floats have six digits at most."""
    if isinstance(value, Mapping):
        items = (f"{key}={literal(item)}" for key, item in value.items())
        return f"dict({', '.join(items)})"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, tuple):
        comma = "," if len(value) == 1 else ""
        return f"({', '.join(map(literal, value))}{comma})"
    if isinstance(value, type):
        return literal(value.__name__)  # a registry takes a class or its name
    if isinstance(value, str):
        return f'"{value}"'
    if isinstance(value, float):
        return repr(float(f"{value:.6g}"))
    return repr(value)

"""The sections on the Python functions and their results, from signatures and docstrings."""

import inspect
from collections.abc import Callable
from inspect import Parameter

from tools.reference.docstrings import Docstring, as_markdown
from tools.reference.markdown import literal, table

LINE_LENGTH = 100


def function_section(name: str, function: Callable) -> list[str]:
    """The blocks on a function, a method, or a class that users call."""
    signature = f"```text\n{_signature(name.rpartition('.')[2], function)}\n```"
    heading, *description = result_section(name, function)
    return [heading, signature, *description]


def result_section(name: str, documented: Callable) -> list[str]:
    """The blocks on a class that users only receive, so that its constructor is left out."""
    docstring = Docstring.parse(documented.__doc__)
    blocks = [f"### `{name}`", *docstring.paragraphs]
    blocks += entries_table(docstring, "Args", column="Argument")
    blocks += entries_table(docstring, "Attributes", column="Attribute")
    for heading in ("Returns", "Yields", "Raises"):
        if heading in docstring.sections:
            blocks.append(f"**{heading}:** {as_markdown(docstring.sections[heading])}")
    return blocks


def entries_table(docstring: Docstring, heading: str, column: str) -> list[str]:
    rows = []
    for names, description in docstring.entries(heading):
        rows.append((", ".join(f"`{name}`" for name in names), description))
    return table([column, "Meaning"], rows)


def _signature(name: str, function: Callable) -> str:
    """It has no annotations, since each Python prints those in its own way."""
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is Parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        if parameter.default is not Parameter.empty:
            words.append(f"{parameter.name}={literal(parameter.default)}")
        elif parameter.name != "self":
            words.append(parameter.name)
    one_line = f"{name}({', '.join(words)})"
    if len(one_line) <= LINE_LENGTH:
        return one_line
    return "\n".join([f"{name}(", *(f"    {word}," for word in words), ")"])

"""Reading docstrings in Google's style, as Markdown."""

import inspect
import re
from dataclasses import dataclass, field

HEADING = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n", re.MULTILINE)
ENTRY_START = re.compile(r"^ {4}(?=\S)", re.MULTILINE)  # an entry's later lines are indented more


@dataclass
class Docstring:
    """A docstring's parts.

    Attributes:
        paragraphs: The text before the first section.
        sections: The lines under each heading, such as ``Args``.
    """

    paragraphs: list[str] = field(default_factory=list)
    sections: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: str | None) -> "Docstring":
        prose, *rest = HEADING.split(inspect.cleandoc(text or ""))
        paragraphs = [as_markdown(part) for part in prose.split("\n\n") if part.strip()]
        return cls(paragraphs, sections=dict(zip(rest[::2], rest[1::2], strict=True)))

    def entries(self, heading: str) -> list[tuple[list[str], str]]:
        """The names and the description of each entry in a section, such as ``a, b: text``."""
        entries = []
        for entry in ENTRY_START.split(self.sections.get(heading, ""))[1:]:
            names, _, description = as_markdown(entry).partition(": ")
            entries.append((names.split(", "), description))
        return entries

    def descriptions(self, heading: str) -> dict[str, str]:
        """The description of each name in a section."""
        return {name: text for names, text in self.entries(heading) for name in names}


def as_markdown(text: str) -> str:
    """The text on one line, with Markdown's quotes round its code."""
    return " ".join(text.replace("``", "`").split())

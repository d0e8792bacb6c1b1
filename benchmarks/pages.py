"""Putting the tables in the README and the docs: ``python -m benchmarks.pages``.

A page gets a table between two markers of its name, such as ``<!-- headline-speed -->``.
"""

from collections.abc import Mapping
from pathlib import Path

from benchmarks.tables import all_tables

ROOT = Path(__file__).parent.parent


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def filled(page: Path, tables: Mapping[str, str]) -> str:
    """The page's text, with each table that it asks for."""
    text = page.read_text(encoding="utf-8")
    for name, table in tables.items():
        marker = f"<!-- {name} -->"
        if marker not in text:
            continue
        if text.count(marker) != 2:
            raise ValueError(f"{page} must have {marker} twice, not {text.count(marker)} times.")
        before, _, after = text.split(marker)
        text = f"{before}{marker}\n{table}\n{marker}{after}"
    return text


def fill_pages() -> None:
    tables = all_tables()
    for page in pages():
        text = filled(page, tables)
        if text != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    fill_pages()

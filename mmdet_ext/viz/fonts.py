"""Finding a font that can write a class's name, in whichever script."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.font_manager import findSystemFonts
from matplotlib.ft2font import FT2Font

DEFAULT_FONT = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))


class Lettering(NamedTuple):
    text: str
    font_file: str


@cache
def lettering(name: str, label: int) -> Lettering:
    """How to write a class: its name if an installed font has its letters, or else its label."""
    text = " ".join(name.split())  # on one line
    for font_file in _font_files():
        if _can_write(font_file, text):
            return Lettering(text, font_file)
    return Lettering(f"class {label}", DEFAULT_FONT)


def _font_files() -> Iterator[str]:
    yield DEFAULT_FONT
    yield from _installed_fonts()


@cache
def _installed_fonts() -> list[str]:
    """Regular faces first. A last-resort font claims every letter, and draws a box for each."""
    files = [file for file in findSystemFonts() if "lastresort" not in file.lower()]
    return sorted(files, key=lambda file: ("regular" not in file.lower(), len(file), file))


def _can_write(font_file: str, text: str) -> bool:
    try:
        font = FT2Font(font_file)
    except (OSError, RuntimeError):  # a damaged file, or a format that FreeType lacks
        return False
    return font.scalable and all(font.get_char_index(ord(letter)) for letter in text)

"""The names of YOLO's class numbers."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mmdet_ext.data.files import Folder, parts_of, read_text
from mmdet_ext.data.records import DataError, clean_name

CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
LINE_END = re.compile(r"\r*\n|\r")
LEADING_NUMBER = re.compile(r"(\d{1,6})[:,]? ")


class ClassList(NamedTuple):
    file: str
    names: list[str]  # "" for a blank line

    def numbered(self, used: Collection[int]) -> list[str]:
        """The name of each number.

        Tools differ on whether a blank line takes a number, so the numbers in use must tell.
        """
        packed = [name for name in self.names if name]
        if not packed:
            raise DataError(f"{self.file} names no class.")
        if repeated := [name for name, count in Counter(packed).items() if count > 1]:
            raise DataError(f"{self.file} gives the class {repeated[0]!r} two numbers.")
        if not all(number < len(self.names) and self.names[number] for number in used):
            return packed
        if not all(number < len(packed) for number in used):
            return self.names
        for number in sorted(used):
            if packed[number] != self.names[number]:
                raise DataError(
                    f"{self.file}: line {self.names.index('') + 1} is blank, so class {number} "
                    f"could be {self.names[number]!r} or {packed[number]!r}. Remove the blank "
                    "line, or put a name on it."
                )
        return packed


def class_files(folder: Folder) -> list[str]:
    """The files with the usual names, or else any of Darknet's ``.names`` files."""
    paths = folder.ending(*CLASS_FILES)
    return [path for path in paths if parts_of(path)[-1] in CLASS_FILES] or folder.ending(".names")


def read_class_file(path: str) -> ClassList:
    """A file with a name on each line. Lines such as "0 cat" must stand in their own order."""
    names = [clean_name(line) for line in LINE_END.split(read_text(path).rstrip())]
    numbers = [int(match[1]) for match in map(LEADING_NUMBER.match, names) if match]
    if sorted(numbers) == list(range(len(names))) and numbers != sorted(numbers):
        raise DataError(
            f"{path} numbers its classes out of order: {names[:20]}. A class's number is that of "
            "its line, from 0, so sort the lines or remove the numbers."
        )
    return ClassList(path, names)


def agreed(lists: Sequence[ClassList]) -> ClassList:
    """The longest of lists of equal standing, which must all begin alike."""
    longest = max(lists, key=lambda one: len(one.names))
    for other in lists:
        if other.names != longest.names[: len(other.names)]:
            raise disagreement(longest, other)
    return longest


def refuse_renumbering(settings: ClassList, other: ClassList) -> None:
    """Settings may rename the classes of a list that lies with the labels, but not reorder them."""
    number_of = {name.casefold(): number for number, name in enumerate(settings.names)}
    for number, name in enumerate(filter(None, other.names)):
        if number_of.get(name.casefold(), number) != number:
            raise disagreement(settings, other)


def disagreement(first: ClassList, second: ClassList) -> DataError:
    return DataError(
        f"{first.file} has the classes {first.names[:20]}, but {second.file} has "
        f"{second.names[:20]}. Remove the wrong file or, if the right one is a YAML or .data "
        "file, give it in place of the folder."
    )

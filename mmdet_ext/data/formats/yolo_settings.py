"""ultralytics' ``data.yaml`` and Darknet's ``obj.data``: the classes and the splits' paths."""

import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import yaml

from mmdet_ext.data.files import (
    Folder,
    ancestors,
    by_directory,
    is_within,
    parts_of,
    read_head,
    read_text,
)
from mmdet_ext.data.formats.yolo_classes import ClassList, agreed, class_files, read_class_file
from mmdet_ext.data.records import DataError, clean_name
from mmdet_ext.data.split_names import SPLIT_WORDS, splits_named

USUAL_NAMES = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
# The key that shows a file to be settings: YAML's names, or Darknet's names or train.
SETTINGS_KEY = re.compile(r"""(^|[\r\n{,])[ \t]*(["']?names["']?\s*:|(names|train)\s*=)""")
NOTHING = ("", "~", "null", "none")


class Entry(NamedTuple):
    """A directory of images, or a list of them, that the settings give for a split."""

    split: str
    written: str
    path: str | None  # where it is on this machine


class Settings(NamedTuple):
    file: str
    classes: ClassList
    entries: list[Entry]
    num_keypoint_values: int = 0
    num_classes: int | None = None  # as stated, for settings whose names are not to be found

    @property
    def val_repeats_train(self) -> bool:
        """ultralytics demands a val, so those who have none give their train again."""
        train = {entry.path for entry in self.entries if entry.split == "train"}
        val = {entry.path for entry in self.entries if entry.split == "val"}
        return val == train and None not in val

    @property
    def leads_somewhere(self) -> bool:
        return any(entry.path for entry in self.entries)


def settings_files(folder: Folder) -> list[str]:
    """The file that the user gave, or else all that seem to be settings."""
    if folder.given:
        return [folder.given]
    paths = folder.ending(".yaml", ".yml", ".data")
    return [path for path in paths if _is_usual(path) or SETTINGS_KEY.search(read_head(path))]


def in_force(folder: Folder, label_dirs: Iterable[str]) -> tuple[list[Settings], list[ClassList]]:
    """The settings to follow.

    Returns:
        The outermost settings above the labels, and the classes of those further in.
    """
    files_in = by_directory(settings_files(folder))
    above_labels = {ancestor for directory in label_dirs for ancestor in ancestors(directory)}
    chosen = {}
    for directory, files in files_in.items():
        if directory in above_labels and (found := _read_siblings(folder, files)):
            chosen[directory] = _choose(found)
    if not chosen:
        return _kept_apart(folder, files_in), []
    outermost, nested = [], []
    for directory, settings in chosen.items():
        if chosen.keys().isdisjoint(ancestors(directory)[1:]):
            outermost.append(settings)
        else:
            nested += [settings.classes] if settings.classes.names else []
    return outermost, nested


def _kept_apart(folder: Folder, files_in: dict[str, list[str]]) -> list[Settings]:
    """Settings that lie elsewhere, as in a directory of configs, perhaps among other data's."""
    found = [one for files in files_in.values() for one in _read_siblings(folder, files)]
    fitting = [one for one in found if one.leads_somewhere or not one.entries]
    if not fitting and (folder.given or not class_files(folder)):
        fitting = found
    return [_choose(fitting)] if fitting else []


def _is_usual(path: str) -> bool:
    return parts_of(path)[-1] in USUAL_NAMES


def _read_siblings(folder: Folder, files: list[str]) -> list[Settings]:
    """The settings of one directory. Beside a ``data.yaml``, a broken file stops nothing."""
    found = []
    for path in files:
        try:
            found.append(read_settings(folder, path))
        except DataError:
            if _is_usual(path) or not any(map(_is_usual, files)):
                raise
    return [settings for settings in found if settings]


def _choose(candidates: list[Settings]) -> Settings:
    """The settings whose paths exist, and then ``data.yaml``. Those that remain must agree."""
    usual = [settings for settings in candidates if _is_usual(settings.file)]
    alive = [settings for settings in candidates if settings.leads_somewhere]
    best = [settings for settings in usual if settings.leads_somewhere] or alive or usual
    best = best or candidates
    classes = agreed([settings.classes for settings in best + usual])
    for other in best:
        if _places(other) != _places(best[0]):
            raise DataError(
                f"{best[0].file} and {other.file} declare different splits. Give one of them in "
                "place of the folder."
            )
    return best[0]._replace(classes=classes)


def _places(settings: Settings) -> set[tuple[str, str]]:
    return {(entry.split, entry.path) for entry in settings.entries if entry.path}


def read_settings(folder: Folder, path: str) -> Settings | None:
    """A settings file, or None if it gives neither classes nor splits."""
    if path.lower().endswith(".data"):
        return _read_darknet(folder, path)
    try:  # every value as text, so that a class may be called "no" or "1.0"
        values = yaml.load(read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise DataError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(values, dict) or values.keys().isdisjoint(["names", "train"]):
        return None
    classes = ClassList(path, _yaml_names(path, values) if "names" in values else [])
    entries = _entries(folder, path, values)
    return Settings(path, classes, entries, _keypoint_values(path, values))


def _count(value: object) -> int | None:
    return int(str(value)) if str(value).isdecimal() else None


def _yaml_names(path: str, values: dict[str, Any]) -> list[str]:
    names = values["names"]
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(n, str) and n.strip() for n in names):
        raise DataError(f"{path}: names must be a list, or be numbered from 0 without gaps.")
    count = _count(values.get("nc"))
    if count not in (None, len(names)):
        raise DataError(f"{path}: nc is {count}, but there are {len(names)} names: {names[:20]}.")
    return [clean_name(name) for name in names]


def _keypoint_values(path: str, values: dict[str, Any]) -> int:
    shape = values.get("kpt_shape", (0, 0))
    try:
        num_keypoints, num_values = map(int, shape)
    except (TypeError, ValueError):
        raise DataError(f"{path}: kpt_shape must be two whole numbers, not {shape!r}.") from None
    return num_keypoints * num_values


def _read_darknet(folder: Folder, path: str) -> Settings:
    values = {}
    for line in read_text(path).splitlines():
        key, _, value = line.partition("=")
        values[key.strip()] = value.strip().strip("\"'")
    names_file = _resolve(folder, path, "", values.get("names", ""))
    classes = ClassList(path, [])
    if names_file and os.path.isfile(names_file):
        classes = read_class_file(names_file)
    num_classes = _count(values.get("classes"))
    return Settings(path, classes, _entries(folder, path, values), num_classes=num_classes)


def _entries(folder: Folder, file: str, values: dict[str, Any]) -> list[Entry]:
    base = values.get("path", "")
    declared = []
    for key, split in SPLIT_WORDS.items():
        value = values.get(key, [])
        for written in value if isinstance(value, list) else [value]:
            if not isinstance(written, str) or not isinstance(base, str):
                raise DataError(f"{file}: path and {key} must be paths, not {base!r}, {written!r}.")
            if written.lower() not in NOTHING:
                declared.append((split, written))
    all_written = [written for _, written in declared]
    return [
        Entry(split, written, _resolve(folder, file, base, written, all_written))
        for split, written in declared
    ]


def _joined(base: str, written: str) -> str:
    return posixpath.join(base.replace("\\", "/"), written.replace("\\", "/"))


def _steps(path: str) -> list[str]:
    return [part for part in path.split("/") if part not in ("", ".")]


def _resolve(
    folder: Folder, file: str, base: str, written: str, all_written: Sequence[str] = ()
) -> str | None:
    """Where a path of the settings leads: as it is written, or else without a dead prefix.

    A prefix is not dead if it names a split, or tells the path from another of ``all_written``:
    ``valid/images``, and ``site_b/images`` beside ``site_a/images``, are not just any ``images``.
    """
    home = os.path.dirname(file)
    joined = _joined(base, written)
    as_written = os.path.normpath(os.path.join(home, os.path.expanduser(joined)))
    beside = os.path.normpath(os.path.join(home, joined.removeprefix("../")))
    if joined.startswith("../") and os.path.exists(beside) and is_within(beside, home):
        return beside  # Roboflow writes "../train/images" for what lies beside the file
    exists = os.path.exists(as_written)
    if exists and is_within(as_written, folder.root):
        return as_written
    parts = _steps(joined)
    all_parts = [_steps(_joined(base, other)) for other in all_written]
    for start in range(len(parts)):
        tail = parts[start:]
        drops_a_split = splits_named(parts[start - 1 : start])
        fits_another = any(other != parts and other[-len(tail) :] == tail for other in all_parts)
        if start and (drops_a_split or fits_another) and not splits_named(tail):
            break
        found = _find_tail(folder, file, tail)
        if found is None:
            continue
        # A path that does exist yields only if it is the original of which this folder is a copy.
        prefix = as_written.rsplit(os.sep, len(tail))[0]
        is_copy = os.path.exists(os.path.join(prefix, os.path.basename(file)))
        if not exists or is_copy:
            return found
    if exists:
        return as_written
    return home if posixpath.normpath(written) == "." else None


def _find_tail(folder: Folder, file: str, tail: list[str]) -> str | None:
    """The directory or text file of the folder whose path ends with ``tail``."""
    wanted = parts_of("/".join(tail))
    if ".." in wanted:
        return None
    for start in (os.path.dirname(file), folder.root):
        if os.path.exists(path := os.path.join(start, *tail)):
            return path
    if len(wanted) > 1 and wanted[0] not in folder.dir_names:
        return None
    places = {place for directory in folder.images_in for place in ancestors(directory)}
    places.update(folder.ending(wanted[-1]))
    inside = [place for place in places if is_within(place, folder.root)]
    matches = sorted(place for place in inside if folder.parts(place)[-len(wanted) :] == wanted)
    nearby = [match for match in matches if is_within(match, os.path.dirname(file))] or matches
    if len(nearby) > 1:
        raise DataError(
            f"{file}: {'/'.join(tail)} could be {nearby[0]} or {nearby[1]}. Write the path as "
            "seen from that file."
        )
    return nearby[0] if nearby else None

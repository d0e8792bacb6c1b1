"""Which split the name of a folder or file stands for."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple, TypeVar

from mmdet_ext.data.files import Parts, num_shared_parts

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
# Beside these a split's word is still only the split's name, as in "obj_train_data".
FILLERS = re.compile(
    r"(image|img|label|annotation|ann|instance|data|dataset|set|split|file|list|xml)s?"
    r"|autosplit|obj|coco|voc|yolo|json"
)

Content = TypeVar("Content")


class Mention(NamedTuple):
    """A split's word in a name."""

    split: str
    other_words: Parts  # ("tube",) in "test_tube"


def words_of(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


def _mention(name: str) -> Mention | None:
    words = [word for word in words_of(name) if not FILLERS.fullmatch(word)]
    splits = [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]
    if len(splits) != 1:
        return None
    return Mention(splits[0], tuple(word for word in words if word not in SPLIT_WORDS))


def splits_named(parts: Iterable[str]) -> list[str]:
    """The splits that parts of a path are named after and nothing else, outermost first."""
    mentions = filter(None, map(_mention, parts))
    return [mention.split for mention in mentions if not mention.other_words]


def infer_splits(paths: Collection[Parts]) -> tuple[dict[Parts, str], list[Parts]]:
    """Tell from their names which split each directory or annotation file belongs to.

    Returns:
        The split of each path that names one, and the paths that may or may not: ``test_tube``
        beside ``beaker`` could be a test split or a subject.
    """
    shared = num_shared_parts(paths)  # what all lie in divides nothing
    named = {path: splits for path in paths if (splits := splits_named(path[shared:]))}
    outermost = {path: splits[0] for path, splits in named.items()}
    innermost = {path: splits[-1] for path, splits in named.items()}
    # "val/train" beside "train/car" is a class; "train/val" beside "train/train" is a split.
    found = outermost
    if not _has_train_and_val(outermost.values()) and _has_train_and_val(innermost.values()):
        found = innermost

    mentions: dict[Parts, Mention] = {}
    for path in paths:
        mention = next(filter(None, map(_mention, path[shared:])), None)
        if mention and path not in found:
            mentions[path] = mention
    distinct = set(mentions.values())
    all_splits = {*found.values(), *(mention.split for mention in distinct)}
    fully_divided = len(found) + len(mentions) == len(paths) and "val" in all_splits
    unclear = []
    for path, mention in mentions.items():
        counterparts = sum(Mention(split, mention.other_words) in distinct for split in SPLITS)
        if fully_divided or counterparts > 1 or mention.split == "val":
            found[path] = mention.split
        else:
            unclear.append(path)
    return found, unclear


def _has_train_and_val(splits: Iterable[str]) -> bool:
    return {"train", "val"} <= set(splits)


def settle_train(found: dict[str | None, Content]) -> tuple[dict[str, Content], Content | None]:
    """What is marked as no split trains, unless something is marked as train.

    Returns:
        The splits, of which one is train, and what belongs to none of them.
    """
    main = next(split for split in ("train", None, "val", "test") if split in found)
    others = {split: found[split] for split in SPLITS if split in found and split != main}
    unplaced = found.get(None) if main is not None else None
    return {"train": found[main], **others}, unplaced

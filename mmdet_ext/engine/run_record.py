"""``run.json``, in which a run says what it holds. Its files are named relative to its folder."""

from pathlib import Path

import msgspec

from mmdet_ext.errors import UserError
from mmdet_ext.whole_files import write_json

RUN_FORMAT = 1
RECORD_FILE = "run.json"
SPLIT_FILE = "split.json"
MODEL_FILE = "model.safetensors"


class DataRecord(msgspec.Struct):
    """The data that a run last trained on."""

    fingerprints: dict[str, str]  # of each split's images and objects
    image_size: tuple[int, int]  # the median longer and shorter side of the training images


class Origin(msgspec.Struct):
    """The config that a run was started from. The run follows its own copy."""

    path: str
    sha256: str


class RunRecord(msgspec.Struct, kw_only=True):
    """What a run holds. Whatever it does not have yet is None."""

    format: int = RUN_FORMAT
    config: str
    best: str | None = None  # checkpoints
    last: str | None = None
    score_threshold: float | None = None  # that of the best F1 on val
    data: DataRecord | None = None
    origin: Origin | None = None

    def save(self, run: str | Path) -> None:
        write_json(Path(run, RECORD_FILE), self)


class _Versioned(msgspec.Struct):
    format: int


def read_record(run: str | Path) -> RunRecord | None:
    """A folder's record, or None if it has none."""
    path = Path(run, RECORD_FILE)
    if not path.is_file():
        return None
    text = path.read_bytes()
    try:
        require_known_format(path, msgspec.json.decode(text, type=_Versioned).format, RUN_FORMAT)
        return msgspec.json.decode(text, type=RunRecord)
    except msgspec.DecodeError as error:
        raise UserError(
            f"{path} is not the record of a run: {error}. Move it away, and the folder is read "
            "as a work folder of `mim train`."
        ) from None


def require_known_format(path: str | Path, found: int, known: int) -> None:
    """Refuse a file of a later release."""
    if found > known:
        raise UserError(
            f"{path} has format {found}, but this mmdet_ext reads up to {known}. Upgrade it."
        )

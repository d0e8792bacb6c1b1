"""Running `mmdet-ext` in this process."""

import hashlib
from pathlib import Path

from click.testing import CliRunner

from mmdet_ext.cli.main import main


def cli(*arguments, code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


def fingerprint(folder):
    files = sorted(path for path in Path(folder).rglob("*") if path.is_file())
    return [(path, hashlib.sha256(path.read_bytes()).digest()) for path in files]

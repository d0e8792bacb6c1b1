import pytest

from mmdet_ext.data.shapes import write_shapes


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, with a few generated images in shapes/."""
    monkeypatch.chdir(tmp_path)
    write_shapes(tmp_path / "shapes", train=8, val=7)
    return tmp_path

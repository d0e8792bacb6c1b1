"""docs/reference.md is what its tool makes of today's code."""

import ast
import re

import click
import pytest

from tests.support import ROOT
from tools.reference.classes import DescriptionError, constructor_keys, registered_classes
from tools.reference.commands import click_section
from tools.reference.page import PAGE, reference_page


def test_the_page_is_up_to_date(monkeypatch):
    monkeypatch.setenv("COLUMNS", "30")
    monkeypatch.setenv("XDG_CACHE_HOME", "/somewhere/else")
    assert PAGE.read_text("utf-8") == reference_page(), "Run: make docs"


def test_importing_the_plugin_registers_every_class_that_the_source_does():
    decorated = {
        node.name
        for file in (ROOT / "mmdet_ext").rglob("*.py")
        for node in ast.parse(file.read_text("utf-8")).body
        for decorator in getattr(node, "decorator_list", ())
        if re.search("register_module|replaces_stock", ast.unparse(decorator))
    }
    listed = {name for classes in registered_classes().values() for name in classes}
    assert "ATSSAssigner" in decorated
    assert decorated <= listed


def test_the_page_has_each_key_that_the_models_read_from_a_cfg_with_its_default():
    read = re.compile(r'(?:\bcfg|train_cfg|test_cfg or \{\}\))\.get\("(\w+)", ([-\d.]+)\)')
    sources = [file.read_text("utf-8") for file in (ROOT / "mmdet_ext/models").rglob("*.py")]
    keys = {f"`{key}` ({default})" for source in sources for key, default in read.findall(source)}
    page = PAGE.read_text("utf-8")
    assert {"`mask_regions` (64)", "`mask_thr_binary` (0.5)", "`nms_pre` (-1)"} <= keys
    assert [key for key in keys if key not in page] == []


class Neck:
    """A neck.

    Args:
        in_channels, out_channels: Of the
            maps.
        norm_cfg: Either ``BN`` or a mix: ``a|b``.
    """

    def __init__(self, in_channels, out_channels=(8,), *, norm_cfg=dict(type="BN", eps=1 / 3)):
        pass


def test_each_key_gets_its_default_and_its_description():
    (table,) = constructor_keys(Neck)
    assert table.splitlines()[2:] == [
        "| `in_channels` | required | Of the maps. |",
        "| `out_channels` | `(8,)` | Of the maps. |",
        r'| `norm_cfg` | `dict(type="BN", eps=0.333333)` | Either `BN` or a mix: `a\|b`. |',
    ]


@pytest.mark.parametrize(
    ("constructor", "fault"),
    [
        (lambda self, in_channels, out_channels, norm_cfg, depth: None, "not describe .*depth"),
        (lambda self, in_channels, out_channels: None, "describes .*norm_cfg"),
    ],
)
def test_a_docstring_that_does_not_fit_its_constructor_is_refused(constructor, fault):
    cls = type("OtherNeck", (), dict(__doc__=Neck.__doc__, __init__=constructor))
    with pytest.raises(DescriptionError, match=f"OtherNeck.*{fault}"):
        constructor_keys(cls)


def test_a_command_gets_its_usage_and_its_options():
    @click.command()
    @click.argument("run")
    @click.argument("images", nargs=-1)
    @click.option("--seed", type=click.IntRange(0), default=0, help="Seed it.")
    @click.option("--draw/--no-draw", default=False, help="Draw.")
    def command():
        """Does it."""

    _, usage, description, options = click_section("tool", command)
    assert "tool RUN [IMAGES...] [OPTIONS]" in usage
    assert description == "Does it."
    assert options.splitlines()[2:] == [
        "| `--seed INTEGER` | `0` | Seed it. |",
        "| `--draw / --no-draw` | `--no-draw` | Draw. |",
    ]

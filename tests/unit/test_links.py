"""Whatever a Markdown page points at exists: files, headings, configs, commands and functions."""

import re
from collections import Counter
from functools import cache
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pytest

from mmdet_ext.cli.main import main
from tests.manual import PAGES, blocks, inline_tokens, quoted_commands, tokens
from tests.support import ROOT, STOCK_CONFIGS

SHIPPED_CONFIG = re.compile(r"[\w/.-]*\w_(?:coco|bccd|nuclei|demo)\.py")


@cache
def anchors(path):
    """Those that GitHub gives a page's headings. It numbers a repeated one."""
    seen = Counter()
    found = set()
    for opening, heading in pairwise(tokens(path)):
        if opening.type == "heading_open":
            title = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
            found.add(f"{slug}-{seen[slug]}" if seen[slug] else slug)
            seen[slug] += 1
    return found


def resolves(page, link):
    url = urlsplit(link)
    if url.scheme:
        return True
    target = ((ROOT / page).parent / unquote(url.path)).resolve() if url.path else ROOT / page
    if not url.fragment:
        return target.exists()
    return target.is_file() and unquote(url.fragment) in anchors(target)


def test_a_wrong_file_or_heading_does_not_resolve():
    assert resolves("README.md", "docs/tutorial.md#2-get-the-data")
    for link in ("tutorial.md", "docs/tutorial.md#get-the-data", "#2-get-the-data", "docs#limits"):
        assert not resolves("README.md", link)


@pytest.mark.parametrize("page", PAGES)
def test_every_relative_link_resolves(page):
    links = [token.attrGet("href") or token.attrGet("src") for token in inline_tokens(page)]
    assert [link for link in links if link and not resolves(page, link)] == []


def test_every_page_of_the_manual_is_in_the_readmes_list():
    links = {token.attrGet("href") for token in inline_tokens("README.md")}
    assert [page for page in PAGES if page.startswith("docs/") and page not in links] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_config_that_is_named_is_ours_or_mmdets(page):
    shipped = [path.as_posix() for path in ROOT.glob("configs/*/*.py")]
    shipped += [f"/{path.name}" for path in STOCK_CONFIGS.glob("*/*.py")]
    named = {name.lstrip("./") for name in SHIPPED_CONFIG.findall((ROOT / page).read_text("utf-8"))}
    assert [name for name in named if not any(one.endswith(f"/{name}") for one in shipped)] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_command_option_and_make_target_exists(page):
    for name, *arguments in quoted_commands(page, "mmdet-ext"):
        if name in ("--help", "--version"):
            continue
        assert name in main.commands
        parameters = main.commands[name].params
        known = {option for one in parameters for option in (*one.opts, *one.secondary_opts)}
        assert {argument for argument in arguments if argument.startswith("--")} <= known, name
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    for target, *_ in quoted_commands(page, "make"):
        assert target in targets


@pytest.mark.parametrize("page", ["docs/dense.md", "docs/centripetalnet.md"])
def test_the_diagram_of_a_training_step_names_real_functions(page):
    (diagram,) = [block.text for block in blocks(page) if block.language == "mermaid"]
    source = "".join(path.read_text("utf-8") for path in ROOT.glob("mmdet_ext/**/*.py"))
    defined = set(re.findall(r"^ *(?:def|class) (\w+)", source, re.MULTILINE))
    named = re.findall(r"<code>(.*?)</code>", diagram)
    assert named
    assert [name for name in named if not set(name.split(".")) <= defined] == []

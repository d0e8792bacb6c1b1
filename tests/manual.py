"""The Markdown pages, and their parts."""

import re
import shlex
from typing import NamedTuple

from markdown_it import MarkdownIt

from tests.support import ROOT

PAGES = sorted(
    path.relative_to(ROOT).as_posix()
    for pattern in ("*.md", "docs/*.md", "docker/*.md", "*/*/README.md")
    for path in ROOT.glob(pattern)
    if not path.relative_to(ROOT).as_posix().startswith((".", "build/", "data/"))
)


class Block(NamedTuple):
    language: str
    text: str


def tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text("utf-8"))


def inline_tokens(page):
    return [child for token in tokens(page) for child in token.children or ()]


def blocks(page):
    """The fenced blocks, in order."""
    return [Block(token.info, token.content) for token in tokens(page) if token.type == "fence"]


def command_lines(script):
    """The commands of a bash block, each on one line and without its comment."""
    lines = re.sub(r" *\\\n *", " ", script).splitlines()
    commands = [re.sub(r"(^|\s+)#.*", "", line) for line in lines]
    return [command for command in commands if command]


def quoted_commands(page, program):
    """The arguments of each call of a program, in the page's bash blocks and in its sentences."""
    lines = [token.content for token in inline_tokens(page) if token.type == "code_inline"]
    for block in blocks(page):
        if block.language == "bash":
            lines += command_lines(block.text)
    return [shlex.split(line)[1:] for line in lines if line.startswith(f"{program} ")]

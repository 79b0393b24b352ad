"""The manual's pages, and the code blocks, links and headings in them."""

import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = sorted(
    path.relative_to(ROOT).as_posix() for path in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
)


def _parse_page(page):
    return MarkdownIt("gfm-like", {"linkify": False}).parse((ROOT / page).read_text("utf-8"))


def get_code_blocks(page, *languages):
    """Each block's language, its code and its first line's number."""
    return [
        (token.info, token.content, token.map[0] + 1)
        for token in _parse_page(page)
        if token.type == "fence" and token.info in languages
    ]


def get_inline_code(page):
    children = (child for token in _parse_page(page) for child in token.children or [])
    return [child.content for child in children if child.type == "code_inline"]


def get_links(page):
    children = (child for token in _parse_page(page) for child in token.children or [])
    return [link for child in children if (link := child.attrGet("href") or child.attrGet("src"))]


def get_anchors(page):
    """Return the anchors that GitHub derives from the headings."""
    tokens = _parse_page(page)
    titles = (
        tokens[index + 1].content
        for index, token in enumerate(tokens)
        if token.type == "heading_open"
    )
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}

"""Every relative link leads somewhere, and the README lists every page."""

import re

import pytest

from tests.docs.manual import PAGES, ROOT, anchors, links


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert [link for link in links(page) if "://" not in link and not resolves(page, link)] == []


def test_the_readme_lists_every_page_once():
    listed = re.findall(r"(?m)^\| \[.*?\]\((docs/.*?)\)", (ROOT / "README.md").read_text())
    assert sorted(listed) == sorted(f"docs/{page.name}" for page in PAGES[1:])
    assert set(listed) < set(links(ROOT / "README.md"))

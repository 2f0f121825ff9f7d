"""Every link in the manual leads somewhere, and the README leads to every page."""

import re

import pytest
from program import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)


def links_in(page):
    """Each as a path and an anchor, which may be empty."""
    links = [link.partition("#") for link in re.findall(r"\]\(([^):\s]+)\)", prose_of(page))]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in links]


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in links_in(page):
        assert path.exists() and (not anchor or anchor in anchors_of(path)), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links_in(PAGES[0])}

"""Make links that were written for a checkout work on the site."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from bs4 import BeautifulSoup

from bugbook.site.body import slug
from bugbook.site.pages import Page

LANGUAGES = {".md": "", ".py": "python", ".toml": "toml"}  # of the files that can become pages
_DOCS = ("docs", "README.md", "CHANGELOG.md")


class Links:
    """Rewrites links, and collects the files of bugs and of the docs that they lead to."""

    def __init__(self, root: Path, pages: Iterable[Page], made: dict[Path, str]) -> None:
        """Only files under `root` are published. `made` has those that already have a page."""
        self._root = root
        self._notebooks = {page.path.name: page.file for page in pages}
        self._page_names = made
        self._linked: list[Path] = []

    def rewrite(self, body: BeautifulSoup, base: Path) -> None:
        """Point each relative link at its page. One that has no page becomes plain text."""
        for link in body.select("a[href]"):
            address, _, fragment = str(link["href"]).partition("#")
            if address.startswith(("https://", "http://", "mailto:")):
                continue
            page = address and self.page_of(base / unquote(address))
            if address and not page:
                link.unwrap()
            elif address or not body.find(id=unquote(fragment)):
                link["href"] = quote(page) + (f"#{slug(unquote(fragment))}" if fragment else "")

    def linked_files(self) -> Iterator[tuple[Path, str]]:
        """Each linked file and its page's name. Rewriting a page meanwhile may add more."""
        for path in self._linked:
            yield path, self._page_names[path]

    def page_of(self, path: Path) -> str:
        """The name of a file's page, or "" if it is not published."""
        if path.suffix == ".ipynb":
            return self._notebooks.get(path.name, "")
        path = path.resolve()
        if path not in self._page_names and self._is_public(path):
            self._page_names[path] = f"{'-'.join(path.relative_to(self._root).parts)}.html"
            self._linked.append(path)
        return self._page_names.get(path, "")

    def _is_public(self, path: Path) -> bool:
        if not (path.is_relative_to(self._root) and path.is_file()):
            return False
        name = path.relative_to(self._root)
        if any(part.startswith(".") for part in name.parts):
            return False
        is_docs = path.suffix == ".md" and name.parts[0] in _DOCS
        return is_docs or (path.suffix in LANGUAGES and (path.parent / "bug.toml").is_file())

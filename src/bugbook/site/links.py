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
    """A linked file of a bug or of the docs gets a page. A link with no page becomes plain text."""

    def __init__(self, root: Path, pages: Iterable[Page], made: dict[Path, str]) -> None:
        """`made` names the files whose pages are made in another way."""
        self._root = root
        self._notebooks = {page.path.name: page.file for page in pages}
        self._made = made
        self._wanted: list[Path] = []

    def mend(self, body: BeautifulSoup, home: Path) -> None:
        for link in body.select("a[href]"):
            address, _, fragment = str(link["href"]).partition("#")
            if address.startswith(("https://", "http://", "mailto:")):
                continue
            page = address and self._page_of(home / unquote(address))
            if address and not page:
                link.unwrap()
            elif address or not body.find(id=unquote(fragment)):
                link["href"] = quote(page) + f"#{slug(unquote(fragment))}" * bool(fragment)

    def wanted(self) -> Iterator[tuple[Path, str]]:
        """Each linked file and its page's name, those that are linked while this runs included."""
        for path in self._wanted:
            yield path, self._made[path]

    def _page_of(self, path: Path) -> str:
        if path.suffix == ".ipynb":
            return self._notebooks.get(path.name, "")
        path = path.resolve()
        if path not in self._made and path.is_relative_to(self._root) and self._is_public(path):
            self._made[path] = f"{'-'.join(path.relative_to(self._root).parts)}.html"
            self._wanted.append(path)
        return self._made.get(path, "")

    def _is_public(self, path: Path) -> bool:
        name = path.relative_to(self._root)
        if not path.is_file() or any(part.startswith(".") for part in name.parts):
            return False
        is_docs = path.suffix == ".md" and name.parts[0] in _DOCS
        return is_docs or (path.suffix in LANGUAGES and (path.parent / "bug.toml").is_file())

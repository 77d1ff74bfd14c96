"""Make links that were written for a checkout work on the site."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import quote, unquote

from bs4 import BeautifulSoup

from bugbook.site.body import slug
from bugbook.site.pages import Page

LANGUAGES = {".md": "", ".py": "python", ".toml": "toml"}  # of the files that can become pages


class Links:
    """A linked file under `root` gets a page of its own. A link with no page becomes plain text."""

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
        if path not in self._made and path.is_relative_to(self._root) and path.is_file():
            parts = path.relative_to(self._root).parts
            if path.suffix in LANGUAGES and not any(part.startswith(".") for part in parts):
                self._made[path] = f"{'-'.join(parts)}.html"
                self._wanted.append(path)
        return self._made.get(path, "")

"""Build a static site that works offline: an index, and a page for each executed notebook."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import jinja2
from bs4 import BeautifulSoup
from pygments.formatters import HtmlFormatter

from bugbook.catalog import discovery
from bugbook.core import markup, privacy
from bugbook.core.outputs import OutputFolder
from bugbook.hunt.findings.faults import faults_in, stored_hunt
from bugbook.hunt.findings.paths import CONTENT, PAGE
from bugbook.releases.versions import order
from bugbook.site import body, search
from bugbook.site.links import LANGUAGES, Links
from bugbook.site.pages import Page, read_pages

_WORST_KINDS = {"Silently spoils training": 0, "Time and memory": 1, "Silently wrong": 2}
_FILES = Path(__file__).with_name("templates")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FILES),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["inline"] = markup.inline


def build_site(source: Path, out: Path) -> Path:
    """Write the site of the notebooks in `source`, and return the path of its index."""
    workbook = discovery.around(source) or discovery.current()
    pages = read_pages(source, workbook)
    folder = OutputFolder(out, "site", unlisted=lambda path: [])
    folder.check(["index.html", *(page.file for page in pages)])
    # A site of the user's own reports has no use for the built-in workbook's findings and docs.
    ids = {page.path.stem for page in pages}
    built_in = workbook.built_in and any(chapter.id in ids for chapter in workbook.chapters())
    if built_in:
        links = Links(CONTENT, pages, {PAGE: "findings.html"})
    else:
        links = Links(source.resolve() if workbook.built_in else workbook.folder, pages, {})
    docs = _docs() if built_in else {}
    shared = {"workbook": workbook, "built_in": built_in, **_colours()}
    script = _script("site.js")

    def render(html: BeautifulSoup, link_base: Path, title: str, **values: object) -> str:
        contents = body.contents(html)
        links.rewrite(html, link_base)
        return _TEMPLATES.get_template("page.html").render(
            shared | script, title=title, body=html.decode(), contents=contents, **values
        )

    files, entries = {}, []
    for before, page, after in zip([None, *pages], pages, [*pages[1:], None], strict=False):
        html = body.of_notebook(page.notebook, page.bug_folder)
        entries.append(search.of_page(page, body.paragraphs(html)))
        fix = page.bug_folder and links.page_of(page.bug_folder / "fix.py")
        files[page.file] = render(
            html, page.link_base, page.facts.title, page=page, fix=fix, previous=before, next=after
        )
    if built_in:
        html = body.of_markdown(PAGE.read_text(encoding="utf-8"))
        files["findings.html"] = render(html, PAGE.parent, "Findings")
        items = "".join(f"- [{title}](docs/{path.name})\n" for path, title in docs.items())
        files["docs.html"] = render(body.of_markdown(f"# Docs\n\n{items}"), CONTENT, "Docs")
    for path, name in links.linked_files():
        html = body.of_markdown(_as_markdown(path))
        title = (html.h1.get_text() if html.h1 else "") or path.name
        files[name] = render(html, path.parent, title)
        if path in docs:
            entries.append(search.Entry("docs", name, title, text=body.paragraphs(html)))
    findings = stored_hunt() if built_in else None
    faults = [fault for fault in faults_in(findings or ()) if fault.review.fault]
    files["index.html"] = _TEMPLATES.get_template("index.html").render(
        shared | _script("lunr/lunr.min.js", "site.js", "search.js", "index.js"),
        pages=pages,
        groups=_groups(pages),
        releases=_releases(pages),
        findings=findings,
        faults=faults,
        entries=[asdict(entry) for entry in (*entries, *map(search.of_fault, faults))],
    )
    folder.write(files, remove_others=True)
    return out / "index.html"


def _docs() -> dict[Path, str]:
    """The built-in workbook's docs, with their titles."""
    paths = sorted(PAGE.parent.glob("[!.]*.md"))
    return {path: path.read_text("utf-8").partition("\n")[0].lstrip("# ") for path in paths}


def _groups(pages: Sequence[Page]) -> dict[str, list[Page]]:
    """The index's headings, each with its pages: live bugs by harm, fixed bugs, and the rest."""

    def place(page: Page) -> tuple[bool, bool, int]:
        harm = _WORST_KINDS.get(page.facts.kind, len(_WORST_KINDS))
        return not page.is_bug, page.is_fixed, 0 if page.is_fixed else harm

    groups: dict[str, list[Page]] = {}
    others = "More notebooks" if pages[0].is_bug else ""
    for page in sorted(pages, key=place):
        heading = "Fixed upstream" if page.is_fixed else page.facts.kind
        groups.setdefault(heading if page.is_bug else others, []).append(page)
    return groups


def _releases(pages: Sequence[Page]) -> list[str]:
    """The versions to choose from, newest first. There are none if no bug has a history."""
    known = {name for page in pages if page.torch_releases for name in page.facts.releases}
    return sorted(known, key=order, reverse=True)


def _as_markdown(path: Path) -> str:
    text = privacy.mask_secrets(path.read_text("utf-8-sig", errors="replace"))
    language = LANGUAGES[path.suffix]
    title = markup.escape(f"{path.parent.name}/{path.name}")
    return f"# {title}\n\n{markup.fence(text, language)}" if language else text


def _script(*names: str) -> dict[str, str]:
    """A page's one inline script, and the hash by which its security policy allows it."""
    script = "\n".join((_FILES / name).read_text(encoding="utf-8") for name in names)
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"script": script, "script_digest": digest}


def _colours() -> dict[str, str]:
    return {
        name: "\n".join(HtmlFormatter(style=style).get_token_style_defs(".highlight"))
        for name, style in {"light_code": "default", "dark_code": "github-dark"}.items()
    }

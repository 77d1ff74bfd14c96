"""Build a static site that works offline: an index, and a page for each executed notebook."""

import base64
import hashlib
from collections.abc import Sequence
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
from bugbook.site import body
from bugbook.site.links import LANGUAGES, Links
from bugbook.site.pages import Page, read_pages

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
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
    shared = {"workbook": workbook, **_script_and_colours()}

    def render(html: BeautifulSoup, link_base: Path, title: str, **values: object) -> str:
        contents = body.contents(html)
        links.rewrite(html, link_base)
        return _TEMPLATES.get_template("page.html").render(
            shared, title=title, body=html.decode(), contents=contents, **values
        )

    files = {}
    for before, page, after in zip([None, *pages], pages, [*pages[1:], None], strict=False):
        html = body.of_notebook(page.notebook)
        files[page.file] = render(
            html, page.link_base, page.facts.title, page=page, previous=before, next=after
        )
    if built_in:
        html = body.of_markdown(PAGE.read_text(encoding="utf-8"))
        files["findings.html"] = render(html, PAGE.parent, "Findings")
    for path, name in links.linked_files():
        files[name] = render(body.of_markdown(_as_markdown(path)), path.parent, path.name)
    findings = stored_hunt() if built_in else None
    files["index.html"] = _TEMPLATES.get_template("index.html").render(
        shared,
        pages=pages,
        groups=_groups(pages),
        releases=_releases(pages),
        findings=findings,
        faults=faults_in(findings) if findings else [],
    )
    folder.write(files, remove_others=True)
    return out / "index.html"


def _groups(pages: Sequence[Page]) -> dict[str, list[Page]]:
    """The index's headings, each with its pages."""
    groups: dict[str, list[Page]] = {}
    others = "More notebooks" if pages[0].is_bug else ""
    for page in pages:
        heading = page.facts.kind if page.is_bug else others
        groups.setdefault(heading, []).append(page)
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


def _script_and_colours() -> dict[str, str]:
    script = (Path(__file__).with_name("templates") / "site.js").read_text(encoding="utf-8")
    light, dark = (
        "\n".join(HtmlFormatter(style=style).get_token_style_defs(".highlight"))
        for style in ("default", "github-dark")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return {"script": script, "script_digest": digest, "light_code": light, "dark_code": dark}

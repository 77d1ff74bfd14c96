"""What the index's search knows of each page. templates/search.js does the searching."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from bugbook.hunt.findings.faults import Fault
from bugbook.site.pages import Page


@dataclass(frozen=True)
class Entry:
    group: Literal["notebooks", "findings", "docs"]
    file: str
    title: str
    keywords: Sequence[str] = ()  # names, symptoms and error messages
    summary: str = ""
    text: Sequence[str] = ()  # paragraphs


def of_page(page: Page, paragraphs: Sequence[str]) -> Entry:
    facts, result = page.facts, page.result
    errors = [result.detail] if result.verdict == "reproduced" and result.detail else []
    keywords = list(dict.fromkeys([result.id, *facts.keywords, *errors]))
    # A notebook opens with its question and the answer, in a user's words.
    opening = paragraphs[:3] if page.is_bug else ()
    summary = " ".join([facts.trigger, facts.fault, *opening])
    return Entry("notebooks", page.file, facts.title, keywords, summary, paragraphs)


def of_fault(fault: Fault) -> Entry:
    review = fault.review
    errors = [its for one in fault.findings for its in re.findall(r"\w+Error: .*", one.detail)]
    keywords = list(dict.fromkeys([review.id, *(f"torch.{op}" for op in review.ops), *errors]))
    file, title = f"findings.html#{review.id}", review.title.replace("`", "")
    return Entry("findings", file, title, keywords, text=[review.note])

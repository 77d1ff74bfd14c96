from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bugbook.catalog.records import Symptom
from bugbook.core.errors import UsageError
from bugbook.releases.result import Result, combine
from bugbook.releases.summary import group_by_output, spans, summarise
from bugbook.releases.versions import release_of, select
from bugbook.verdict.outcome import Evidence, Verdict

RELEASES = ["1.9.0", "1.9.1", "1.10.0", "1.13.1", "2.0.0", "2.1.0", "2.1.2", "2.9.1", "2.10.0"]
MARKS = {"x": "reproduced", ".": "absent", "?": "cannot-run", "d": "different"}
histories = st.text("".join(MARKS) + " ", min_size=len(RELEASES), max_size=len(RELEASES))


def result(version, verdict, **fields):
    return Result(Verdict(verdict), Evidence.REAL, torch=version, **fields)


def results_of(marks):
    """One mark for each of RELEASES. A space is a release that was not run."""
    return [result(v, MARKS[m]) for v, m in zip(RELEASES, marks, strict=True) if m != " "]


@pytest.mark.parametrize(
    ("marks", "words"),
    [
        ("....xx   ", "broke in 2.0.0; still in 2.1.0"),
        (".x.......", "broke in 1.9.1; fixed in 1.10.0"),
        ("........x", "broke in 2.10.0"),
        ("xx.......", "already in 1.9.0, the oldest release with a verdict; fixed in 1.10.0"),
        (".?x      ", "broke after 1.9.0, by 1.10.0 (no verdict on 1.9.1)"),
        ("     .x  ", "broke after 2.1.0, by 2.1.2 (releases between them were not run)"),
        ("??.......", "absent on all 7 releases with a verdict, 1.10.0 to 2.10.0"),
        ("x?       ", "reproduced on 1.9.0"),
        ("?d       ", "no release gave a verdict"),
    ],
)
def test_the_words(marks, words):
    assert str(summarise(results_of(marks))) == words


@given(histories)
def test_the_changes_alone_rebuild_every_verdict(marks):
    summary = summarise(results_of(marks))
    decided = [(v, m == "x") for v, m in zip(RELEASES, marks, strict=True) if m in "x."]
    changes = {(change.before, change.after): change.kind for change in summary.changes}
    for (before, had_bug), (after, has_bug) in pairwise(decided):
        kind = changes.pop((before, after), None)
        assert {"broke": True, "fixed": False, None: had_bug}[kind] == has_bug
        assert kind is None or had_bug != has_bug
    assert not changes


@given(histories)
def test_a_release_without_a_verdict_is_never_clean_and_never_hidden(marks):
    summary = summarise(results_of(marks))
    assert summary.clean == tuple(v for v, m in zip(RELEASES, marks, strict=True) if m == ".")
    assert len(summary.undecided) == marks.count("?") + marks.count("d")
    for change in summary.changes:
        between = marks[RELEASES.index(change.before) + 1 : RELEASES.index(change.after)]
        assert len(change.undecided) == len(between.replace(" ", ""))
        assert not (change.exact and change.undecided)


@given(histories, st.randoms())
def test_the_order_of_the_results_does_not_matter(marks, random):
    shuffled = results_of(marks)
    random.shuffle(shuffled)
    assert summarise(shuffled) == summarise(results_of(marks))


def test_links_name_tags_and_a_nightly_has_none():
    verdicts = {"2.0.0.post104": "absent", "2.1.0+cpu": "reproduced", "2.2.0.dev1": "absent"}
    broke, fixed = summarise([result(*pair) for pair in verdicts.items()]).changes
    assert broke.link == "https://github.com/pytorch/pytorch/compare/v2.0.0...v2.1.0"
    assert (fixed.link, fixed.exact) == (None, False)


def test_a_release_has_the_bug_if_any_build_does():
    results = [result("2.1.0+cpu", "absent"), result("2.1.0+cu121", "reproduced")]
    assert summarise([*results, result("/no/torch/python", "cannot-run")]).affected == ("2.1.0",)


def test_one_failure_among_runs_is_a_reproduction():
    passed = result("2.1.0", "absent", runs=1)
    failed = result("2.1.0", "reproduced", symptom=Symptom.SIGNAL, failures=1, runs=1)
    both = combine([passed, failed, passed])
    assert (both.verdict, both.symptom) == (Verdict.REPRODUCED, Symptom.SIGNAL)
    assert (both.failures, both.runs, both.flaky) == (1, 3, True)
    assert combine([passed, result("2.1.0", "cannot-run", runs=1)]).verdict is Verdict.CANNOT_RUN


def test_outputs_are_grouped_across_gaps():
    printed = {"2.14.1": "0.125", "2.12.1": "0", "2.10.0": "0.125"}
    results = [result(version, "absent", stdout=text) for version, text in printed.items()]
    groups = group_by_output([*results, result("1.0.0", "cannot-run")])
    assert {text: [r.torch for r in members] for text, members in groups.items()} == {
        "0.125": ["2.10.0", "2.14.1"],
        "0": ["2.12.1"],
    }
    assert spans("abcefh", "abcdefgh") == "a to c, e, f, h"


@pytest.mark.parametrize(
    ("spec", "chosen"),
    [
        ("all", RELEASES),
        ("1.13..2.1", ["1.13.1", "2.0.0", "2.1.0", "2.1.2"]),
        ("2.1.0..2.1.1", ["2.1.0"]),
        ("2.1", ["2.1.0", "2.1.2"]),
        ("2.9..", ["2.9.1", "2.10.0"]),
        ("..1.9", ["1.9.0", "1.9.1"]),
        (" 2.10 , v1.9.1,2.10.0, ", ["1.9.1", "2.10.0"]),
    ],
)
def test_specs(spec, chosen):
    assert select(spec, lambda: ["0.3.1", *RELEASES]) == chosen


def test_whole_versions_need_no_index():
    assert select("2.5.1,0.3.1", published=None) == ["0.3.1", "2.5.1"]


@pytest.mark.parametrize(
    "spec", ["", "..", "latest", "2.1.0;rm", "2..1", "../x", "2.1,,2.2", "1.2.3.4"]
)
def test_a_bad_spec_is_refused_before_any_index_is_asked(spec):
    with pytest.raises(UsageError, match=r"Write 2\.1\.0"):
        select(spec, published=None)


def test_a_range_with_nothing_in_it_is_refused():
    with pytest.raises(UsageError, match=r"matches '7\.1'\. They go from 1\.9\.0 to 2\.10\.0"):
        select("7.1", lambda: RELEASES)


@pytest.mark.parametrize("version", ["2.1.0", "2.1.0+cu130", "2.1.0.post103", "2.1.0.post2+cpu"])
def test_builds_belong_to_their_release(version):
    assert release_of(version) == "2.1.0"

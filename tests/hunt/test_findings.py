"""Findings as text and as files, and the stored hunt with its reviews."""

import dataclasses
import re

import pytest
from expecttest import assert_expected_inline

from bugbook.catalog import discovery
from bugbook.cli import main
from bugbook.core.errors import UsageError
from bugbook.hunt.findings import faults, paths, saving
from bugbook.hunt.findings.faults import faults_in, reviews, stored_hunt
from bugbook.hunt.findings.records import Coverage, Finding, Kind
from bugbook.hunt.findings.results import Findings, load_findings
from bugbook.verdict.outcome import Evidence
from findings.page import findings_page
from tools.merge_hunt import merged


def finding(op, kind, detail="it failed", evidence=Evidence.REAL):
    return Finding(op, "cpu-scalar", detail, evidence, "print('```')", kind, "a cause", "2.0")


def findings_of(*findings):
    return Findings(findings, title="f", torch="2.0", coverage={"cpu-scalar": Coverage(1, 1)})


def test_findings_are_ranked_and_grouped_by_cause():
    kinds = [Kind.CRASH_ON_INVALID, Kind.CRASH_ON_VALID, Kind.WRONG_ANSWER, Kind.CRASH_ON_VALID]
    groups = findings_of(*map(finding, "abcd", kinds)).by_cause()
    assert [[f.op for f in group] for group in groups] == [["c"], ["b", "d"], ["a"]]


def test_the_text_says_what_was_found_and_what_was_not_tried():
    coverage = Coverage(
        applied=3,
        exercised=2,
        could_not_run=1,
        cases={"held": 1200, "failed": 2, "could-not-run": 1},
        why_cases_could_not_run={"too little memory": 1},
        why_cases_failed={"a cause": 1, "SIGSEGV": 1},
        why_could_not_run={"it has no sample": ["c"]},
    )
    findings = Findings(
        [finding("a", Kind.WRONG_ANSWER, evidence=Evidence.DRY_GPU)],
        title="3 operators",
        torch="2.0",
        coverage={"cpu-scalar": coverage},
        unconfirmed=[dataclasses.replace(finding("b", Kind.CRASH_ON_VALID), cause="SIGSEGV")],
    )
    assert findings.why_it_fails() == ["1 finding", "no detector ran on c"]
    assert_expected_inline(
        repr(findings),
        """\
1 finding in 3 operators (torch 2.0).
No detector ran on c.
Not counted: 1 failure seen once but not confirmed in a fresh process (b).

Silent wrong answer: a cause
  it failed
  (found by cpu-scalar, seen only on dry GPUs, which are simulated)

What each detector tried:
  cpu-scalar  ran on 2 of 3 operators
                1,203 changed calls: 1,200 passed, 2 failed, 1 could not run
                could not run on c: it has no sample
                1 call could not run: too little memory
                1 call failed (not confirmed in a fresh process): SIGSEGV""",
    )


def test_an_error_message_cannot_become_markup_or_control_a_terminal():
    findings = findings_of(finding("f", Kind.WRONG_ANSWER, "<script>|*x*\n# $y$ \x1b[2J"))
    markdown = findings._repr_markdown_()
    assert not any(piece in markdown for piece in ("<script", "*x*", "\n# ", "$y"))
    assert "````python" in markdown
    assert "\x1b" not in repr(findings)


def test_a_file_of_findings_is_read_or_clearly_refused(tmp_path):
    path, text = tmp_path / "findings.json", findings_of(finding("é", Kind.WRONG_ANSWER)).to_json()
    path.write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_findings(path).to_json() == text
    for content, message in (('{"format": 2}', "format 2 is not 1"), ("[]", "not the output")):
        path.write_text(content)
        with pytest.raises(UsageError, match=message):
            load_findings(path)


def test_saving_removes_stale_repros_but_no_edit(tmp_path, capsys):
    saving.save(stored_hunt(), tmp_path)
    edited = min((tmp_path / "repros").iterdir())
    edited.write_text("mine")
    saving.save(Findings([], title="none", torch="2", coverage={}), tmp_path)
    assert list((tmp_path / "repros").iterdir()) == [edited]
    (tmp_path / "findings.json").write_text('{"format": 2}')
    assert main(["hunt", "--op", "abs", "--out", str(tmp_path)]) == 2
    assert "findings.json has been edited" in capsys.readouterr().err
    assert (tmp_path / "findings.json").read_text() == '{"format": 2}'


def test_the_stored_hunt_opens_whole():
    assert stored_hunt().to_json() == faults.HUNT.read_text()


def test_the_page_is_current_and_each_id_anchors_a_section():
    page = paths.PAGE.read_text()
    assert page == findings_page(), "Run: python findings/page.py"
    anchors = re.findall(r'^### <a id="(\w+)">', page, re.MULTILINE)
    assert anchors == [fault.review.id for fault in faults_in(stored_hunt())]


def test_ids_are_unique_and_take_a_notebooks_only_for_its_own_fault():
    ids = [review.id for review in reviews()]
    assert sorted(ids) == sorted(set(ids))
    notebooks = {chapter.id for chapter in discovery.built_in().chapters()}
    for review in reviews():
        assert review.notebook in {*notebooks, ""}
        assert review.id == review.notebook or review.id not in notebooks


def test_every_review_matches_findings_of_each_of_its_operators():
    matched = {f.review.id: {found.op for found in f.findings} for f in faults_in(stored_hunt())}
    expected = (review for review in reviews() if review.id in matched or not review.optional)
    assert matched == {review.id: set(review.ops) for review in expected}


def test_every_script_parses():
    for found in stored_hunt():
        compile(found.repro, found.op, "exec")
    for review in reviews():
        compile(review.script, review.id, "exec")


def test_faults_are_ranked_by_kind_with_private_operators_and_false_alarms_last():
    ranked = [fault.review.id for fault in faults_in(stored_hunt())]
    expected = [
        "gelu_out_strides",  # a wrong answer
        "native_batch_norm_out_strides",  # the same, in a private operator
        "pdist_no_rows",  # a crash on valid input
        "embedding_bag_no_offsets",  # a crash on invalid input
        "pinv_float32_cutoff",  # a false alarm
    ]
    assert [name for name in ranked if name in expected] == expected


def test_a_finding_with_no_review_is_named():
    with pytest.raises(UsageError, match=r"no review of new \(cpu-scalar\)"):
        faults_in([finding("new", Kind.WRONG_ANSWER)])


@pytest.mark.parametrize(
    ("keys", "message"), [('id = "a"\nprivat = true', "privat"), ('id = "An id"', r"\.id")]
)
def test_a_misspelt_key_or_a_bad_id_is_refused(tmp_path, monkeypatch, keys, message):
    path = tmp_path / "reviews.toml"
    path.write_text(f'format = 1\n[[review]]\ntitle = ""\nops = []\nnote = ""\n{keys}')
    monkeypatch.setattr(faults, "REVIEWS", path)
    with pytest.raises(UsageError, match=message):
        reviews()


def test_a_hunt_of_one_detector_replaces_only_its_part_of_the_stored_one():
    old = stored_hunt()
    new = Findings([], title=old.title, torch=old.torch, coverage={"growth": Coverage()})
    both = merged(old, new)
    assert both == [found for found in old if found.detector != "growth"] != old
    assert both.coverage == {**old.coverage, "growth": Coverage()}
    new.title = "3 operators"
    with pytest.raises(UsageError, match=f"a finished one of {old.title}"):
        merged(old, new)

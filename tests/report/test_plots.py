"""The card's releases, the sentences under the plots, and figures on other inputs."""

import dataclasses
import importlib
import io

import pytest
import torch
from PIL import Image

from bugbook.catalog.records import Bug
from bugbook.core.errors import UsageError
from bugbook.measure.operators import Product
from bugbook.measure.sweep import Point
from bugbook.releases.affected import derive
from bugbook.releases.summary import Summary
from bugbook.report import card, drawing
from bugbook.report.cost import Cost
from bugbook.verdict.outcome import Evidence


def test_affected_joins_runs_and_reports_and_marks_what_it_infers():
    summary = Summary(("1.1.0",), ("1.7.0", "1.8.0"), ("1.5.0",), ())
    releases = derive(summary, ["1.5.0", "1.7.0", "a nightly build"])
    assert releases.brief == "1.1.0 to 1.5.0; a nightly build"
    assert releases.gone_by == "1.7.0"
    expected = {
        "1.0.1": "unknown",
        "1.1.0": "seen",
        "1.4.0": "likely",
        "1.5.0": "reported",
        "1.6.0": "unknown",
        "1.7.0": "absent",  # a run outranks a report
        "1.7.1": "unlikely",
        "2.0.0": "unknown",
    }
    assert {release: releases.standings[release] for release in expected} == expected
    assert derive(Summary((), ("2.0.0",), (), ()), ()).brief == "no release that was tried"
    assert derive(Summary(("0.6",), (), (), ()), (), "einops").brief == "einops 0.6"


@pytest.mark.parametrize(
    ("having", "clean", "line"),
    [
        (
            ("2.11.0", "2.13.0"),
            ("2.10.0", "2.14.0"),
            "2.11.0 to 2.13.0. Upgrade to 2.14.0 or later.",
        ),
        (
            ("1.8.0", "2.16.0"),
            (),
            "1.8.0 to 2.16.0, and perhaps earlier. No release is known to fix it.",
        ),
        ((), ("2.0.0",), "No release that was tried."),
        ((), (), ""),
    ],
)
def test_the_card_gives_the_releases_in_one_line(having, clean, line):
    assert card.releases_line(derive(Summary(having, clean, (), ()), ())) == line


def cost(evidence=Evidence.REAL, **factors):
    def curve(factor, power=1):
        sizes = [2**12, 2**16, 2**20]
        costs = [factor * size * (size / 2**20) ** (power - 1) for size in sizes]
        return [
            Point(s, [c * 1e-9 * n for n in (0.9, 1, 1.1)], int(c))
            for s, c in zip(sizes, costs, strict=True)
        ]

    curves = {name: curve(*factor) for name, factor in {"torch": (1,), **factors}.items()}
    return Cost(curves, "a CPU", evidence)


@pytest.mark.parametrize(
    ("curve", "time", "memory"),
    [
        ((1.05,), "is about as fast", "needs about as much"),
        ((1.2,), "is about as fast", "needs 1.2 times as much"),  # the timings overlap
        ((65,), "is 65 times slower", "needs 65 times as much"),
        ((0.5,), "is 2 times faster", "needs 2 times less"),
        ((4, 1.25), "is up to 4 times slower", "needs up to 4 times as much"),
        ((0.25, 0.875), "is 2 to 4 times faster", "needs 2 to 4 times less"),
        (
            (0.5, 0.75),
            "is 2 times slower at an input of 4 KiB, but 2 times faster at an input of 1 MiB",
            "needs 2 times as much at an input of 4 KiB, but 2 times less at an input of 1 MiB",
        ),
    ],
)
def test_the_line_under_a_plot_covers_the_whole_curve(curve, time, memory):
    assert cost(fix=curve).time().caption == f"Against *torch*, *our fix* {time}."
    assert cost(fix=curve).memory().caption == f"Against *torch*, *our fix* {memory}."


def test_a_peak_of_almost_nothing_gives_a_difference_and_no_ratio():
    assert cost(fix=(1e-9,)).memory().caption.endswith("needs 1 MiB less at an input of 1 MiB.")


def test_a_lone_curve_is_given_by_its_ends():
    ends = "4 KiB at an input of 4 KiB, and 1 MiB at an input of 1 MiB"
    assert cost().memory().caption == f"It needs {ends}."


def test_it_says_whether_a_prediction_held():
    assert cost(fix=(2,)).time({"fix": 2}).caption.endswith("as predicted.")
    assert "expected 2 times the time for *our fix*" in cost(fix=(5,)).time({"fix": 2}).caption
    assert "1.0 for *torch*, 1.5 for *mine*" in cost(mine=(4, 1.5)).memory(growth=True).caption
    with pytest.raises(UsageError, match="Did you mean 'fix'"):
        cost(fix=(2,)).time({"fixx": 2})


def test_a_cpu_gets_no_times_for_a_choice_on_a_gpu():
    on_cpu = cost(fix=(2,))
    assert not on_cpu.time(gpu_only=True).data
    assert dataclasses.replace(on_cpu, on_gpu=True).time(gpu_only=True).data["points"]


def test_curves_that_coincide_get_a_smaller_figure():
    same, apart = (Image.open(io.BytesIO(cost(fix=(n,)).memory().png)) for n in (1, 2))
    assert same.height < 0.7 * apart.height


def test_the_card_leads_with_one_sentence_and_the_code(tmp_path):
    (tmp_path / "repro_workaround.py").write_text("# --- The workaround\nx = 1\n# --- Test\n")
    bug = Bug("mine", "Mine", tmp_path, workaround="Use 2.1 or this. It is slow. Very.")
    cure = "**The cure.** Use 2.1 or this.\n\n```python\nx = 1\n```\n\nIt is slow. Very."
    assert card.advice(bug)[0] == cure


def test_a_dry_gpu_gets_no_sentence_about_time():
    assert not cost(Evidence.DRY_GPU, fix=(2,)).time().caption


@pytest.fixture
def words_of(monkeypatch):
    """Call a bug's figure, and return all the text in it."""

    def collect(figure, *_, **__):
        figure.draw_without_rendering()
        return "\n".join(
            text.get_text() for text in figure.findobj(lambda a: hasattr(a, "get_text"))
        )

    monkeypatch.setattr(drawing, "finish", collect)
    return lambda bug: importlib.import_module(f"bugbook.bugs.{bug}.figure")


@pytest.mark.parametrize(
    ("span", "dtype", "words"),
    [
        ((-5, 11), torch.int32, "right from 0 to 10"),
        ((-5, 11), torch.int8, "right from 0 to 6"),
        ((-10, 0), torch.int32, "never right"),
        ((0, 5), torch.int64, "always right"),
        ((-200, 200), torch.int64, "right from 0 to 62"),
    ],
)
def test_ldexp_figure(words_of, span, dtype, words):
    e = torch.arange(*span, dtype=dtype)
    figure = words_of("ldexp_gradient")
    assert words in figure.gradients(e, faulty=torch.pow(2, e), fix=torch.pow(2.0, e))


@pytest.mark.parametrize(("tops", "words"), [(0, "none of the 3"), (2, "2 of the 5")])
def test_sort_figure(words_of, tops, words):
    counts, starts = [3] + [0] * 255, [0] * 256
    counts[0x7F], starts[0x7F] = tops, 3
    faulty = [3 + tops if bucket == 0x7F else 0 for bucket in range(256)]
    assert words in words_of("sort_radix_overflow").buckets(counts, faulty=faulty, fix=starts)


def test_a_long_list_is_cut_short_in_a_figure(words_of):
    from bugbook.bugs.mean_split_reduction.pieces import Piece

    pieces = [Piece(torch.ones(4), torch.ones(1))] * 16
    values = [1 / 16] * 16
    assert "10 more pieces" in words_of("mean_split_reduction").passes(
        pieces, faulty=values, fix=values
    )
    slow, fast = Product("bmm", (50, 1, 6), (50, 6, 5)), Product("mm", (50, 6), (6, 5))
    assert "44 more" in words_of("matmul_size_one_dim").weight_passes(faulty=slow, fix=fast)

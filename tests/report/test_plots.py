"""The card's releases, the sentences under the plots, and figures on other inputs."""

import importlib

import pytest
import torch

from bugbook.core.errors import UsageError
from bugbook.measure.operators import Product
from bugbook.measure.sweep import Point
from bugbook.releases.affected import derive
from bugbook.releases.summary import Summary
from bugbook.report import drawing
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
    ("factor", "words"),
    [(1.05, "about as"), (2, "twice as"), (65, "65 times as"), (0.5, "50% as"), (0.1, "1/10 as")],
)
def test_the_sentence_under_a_plot_follows_its_data(factor, words):
    assert f"{words} long" in cost(fix=(factor,)).time().caption
    assert f"{words} much" in cost(fix=(factor,)).memory().caption


def test_it_says_whether_a_prediction_held_and_does_not_read_noise():
    assert "in line with the prediction" in cost(fix=(2,)).time({"fix": 2}).caption
    assert "we expected twice as long" in cost(fix=(5,)).time({"fix": 2}).caption
    assert "within the noise" in cost(fix=(1.2,)).time().caption
    assert "1.2 times as much" in cost(fix=(1.2,)).memory().caption
    assert "1.0 for *torch*, 2.0 for *mine*" in cost(mine=(1, 2)).memory(growth=True).caption
    with pytest.raises(UsageError, match="Did you mean 'fix'"):
        cost(fix=(2,)).time({"fixx": 2})


def test_the_answer_names_the_best():
    assert "*our fix* is the fastest" in cost(fix=(0.5,), faulty=(3,)).time().caption
    assert "only *faulty* needs more" in cost(fix=(1,), faulty=(3,)).memory().caption
    assert "*torch* and *a* need the least" in cost(a=(1,), b=(3,), c=(4,)).memory().caption
    assert "no clear difference" in cost(fix=(1.05,)).time().caption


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

"""The watchers of the hunt's findings: each fires where its fault shows, and nowhere else."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F

import bugbook
from bugbook.auditing import watchers
from bugbook.hunt.findings import faults, paths
from bugbook.releases import history

WATCHED = [review for review in faults.reviews() if review.watched]

# For each finding, code that meets it at `# here`. In float32, or with `near`, it is a near miss.
PROGRAMS = {
    "batch_norm_weight_strides": """
x, both = torch.randn(16, 8, requires_grad=True), torch.randn(8, 2)
weight = both.flatten()[:8] if near else both[:, 0]
y = F.batch_norm(x, None, None, weight, training=True)  # here
y.backward(torch.randn(16, 8))
kept = x.grad""",
    "batch_norm_long_mean": """
x = torch.randn(50_000, 6)
x[:, 4] += 10 if near else 4093
kept = torch.nn.BatchNorm1d(6)(x)  # here""",
    "embedding_bfloat16_gradient": """
table = torch.nn.Embedding(50, 16, padding_idx=0 if near else None, dtype=dtype)
tokens = torch.randint(50, (8, 256)) * (torch.rand(8, 256) < 0.2)
y = table(tokens)  # here
y.backward(torch.rand_like(y))
kept = table.weight.grad""",
    "embedding_bag_bfloat16_gradient": """
table = torch.nn.EmbeddingBag(50, 16, padding_idx=0 if near else None, dtype=dtype)
y = table(torch.randint(50, (600, 4)) * (torch.rand(600, 4) < 0.2))  # here
y.backward(torch.rand_like(y))
kept = table.weight.grad""",
    "layer_norm_bfloat16_gradient": """
norm = torch.nn.LayerNorm((3, 8), dtype=dtype)
y = norm(torch.randn(4, 20 if near else 500, 3, 8).to(dtype))  # here
y.backward(torch.rand_like(y))
kept = norm.bias.grad""",
    "conv_bfloat16_gradient": """
conv = torch.nn.Conv2d(6, 10, 3, stride=2, padding=1, groups=2, dtype=dtype)
y = conv(torch.rand(64 if near else 1500, 6, 5, 5).to(dtype))  # here
y.backward(torch.rand_like(y))
kept = conv.weight.grad""",
    "index_put_bfloat16_sum": """
table = torch.ones(500, 8, dtype=dtype, requires_grad=True)
y = table[torch.randint(500 if near else 2, (4, 500))]
y.backward(torch.rand_like(y))  # here
kept = table.grad""",
    "adaptive_avg_pool3d_half_sum": """
x = torch.rand(2, 3, 9, 30, 30).to(dtype)
kept = F.adaptive_avg_pool3d(x, 1 if near else 2)  # here""",
    "nll_loss_float16_overflow": """
x = torch.randn(8, 20, 64, 64).to(torch.float16 if dtype == torch.bfloat16 else dtype)
x[0, :, 0, 0] = torch.nan if near else 0
kept = F.cross_entropy(x, torch.randint(20, (8, 64, 64)))  # here""",
    "nanmean_float16_overflow": """
x = torch.full((3, 1000), 100.0).to(torch.float16 if dtype == torch.bfloat16 else dtype)
x[:, 0] = torch.inf if near else torch.nan
kept = x.nanmean(1)  # here""",
}
IN_ANY_DTYPE = {"batch_norm_weight_strides", "batch_norm_long_mean"}


@pytest.fixture(autouse=True)
def _same_on_every_machine():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    unfrozen = torch.backends.__allow_nonbracketed_mutation()  # importing OpInfo freezes the flags
    with unfrozen, pytest.MonkeyPatch.context() as patch, torch.random.fork_rng([]):
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        # On a busy machine, a near miss could use up the time for confirming the next call.
        patch.setattr("bugbook.auditing.hits._ONE_LINE", (60, 1))
        patch.setattr("bugbook.auditing.hits._ALL_LINES", (60, 1))
        yield
    torch.set_num_threads(threads)


def run(code, near=False, dtype=torch.bfloat16):
    torch.manual_seed(0)
    names = {"torch": torch, "F": F, "near": near, "dtype": dtype}
    exec(compile(code, "program.py", "exec"), names)
    return names.get("kept")


def audited(code, **options):
    """What the code left in `kept`, or the assertion that it failed; and the hits."""
    with bugbook.audit() as audit:
        try:
            out = run(code, **options)
        except AssertionError as error:
            out = error
    assert [why for whys in audit.not_watched.values() for why in whys if "failed" in why] == []
    return out, audit.hits


def test_each_folder_belongs_to_a_review_and_has_a_watcher_and_a_history():
    titles = {review.id: review.title.replace("`", "") for review in WATCHED}
    assert titles == {bug.id: bug.title for bug in paths.watched()}
    for bug in paths.watched():
        assert watchers.file_of(watchers.bugs()[bug.id]) == bug.folder / "watch.py"
        assert history.stale(bug.folder) == {}


@pytest.mark.parametrize("review", WATCHED, ids=lambda review: review.id)
def test_it_fires_where_the_reduced_script_fails_and_is_silent_on_the_cure(review):
    failure, hits = audited(review.script)
    assert [hit.bug for hit in hits] == ([review.id] if failure else [])
    for hit in hits:
        assert (hit.workaround, hit.silent) == (review.watched.workaround, True)
        assert hit.notebook.endswith(f"docs/findings.md#{review.id}")
    assert audited((review.watched.folder / "repro_workaround.py").read_text()) == (None, [])


def skip_if_fixed(name):
    try:
        run(next(review.script for review in WATCHED if review.id == name))
    except AssertionError:
        return
    pytest.skip("this torch does not have the fault")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_late_hit_is_at_its_line_and_changes_nothing(name):
    skip_if_fixed(name)
    code = PROGRAMS[name]
    line = next(n for n, text in enumerate(code.splitlines(), 1) if text.endswith("# here"))
    with bugbook.audit() as audit:
        run(code, near=True)
        watched, state = run(code), torch.get_rng_state()
    assert [(hit.bug, hit.line, hit.calls) for hit in audit.hits] == [(name, line, 1)]
    torch.testing.assert_close(watched, run(code), rtol=0, atol=0, equal_nan=True)
    assert state.equal(torch.get_rng_state())


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_near_miss_is_silent(name):
    assert audited(PROGRAMS[name], near=True)[1] == []
    if name not in IN_ANY_DTYPE:
        assert audited(PROGRAMS[name], dtype=torch.float32)[1] == []


@pytest.mark.parametrize(
    "code",
    [
        "torch.full((1000,), 100.0).half().nansum()",
        "F.nll_loss(torch.full((9000, 2), -10.0).half(), torch.zeros(9000).long(), None, False)",
        "F.nll_loss(torch.ones(2000, 2).half(), torch.full((2000,), -100))",
        "torch.full((200,), 9.0, dtype=dtype).index_put_([torch.arange(200)], "
        "torch.ones((), dtype=dtype), True)",
        "y = F.embedding(torch.zeros(100).long(), torch.ones(1, 2).half().requires_grad_())\n"
        "y.backward(torch.full_like(y, 1000))",
    ],
    ids=["a sum too large", "a loss too large", "no targets", "in place", "a gradient too large"],
)
@pytest.mark.filterwarnings("ignore:size_average")
def test_a_result_that_any_kernel_would_give_is_silent(code):
    assert audited(code)[1] == []


def test_a_sum_in_place_is_judged_from_what_was_there_before():
    code = """x = torch.full((2,), 50.0, dtype=dtype)
x.index_put_([torch.zeros(900).long()], x[1] / 50, accumulate=True)"""
    assert ["a sum of 950 came to 256" in hit.seen for hit in audited(code)[1]] == [True]


def test_listing_the_watchers_does_not_load_the_hunt():
    code = (
        "import sys; from bugbook.auditing import watchers; watchers.bugs(); "
        "assert not {'torch', 'bugbook.hunt.findings.records'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

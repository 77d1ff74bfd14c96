"""The watchers of Adam's temporaries and of the CUDA allocator."""

import inspect
import sys
from pathlib import Path

import pytest
import torch

import bugbook
from bugbook import drygpu, fixes
from bugbook.catalog.targets import resolve
from bugbook.verdict.runner import Runner

BUGS = ("adam_peak_memory", "allocator_hoarding")


def weights(count):  # of 4 MiB each
    made = [torch.ones(2**20, requires_grad=True) for _ in range(count)]
    for weight in made:
        weight.grad = torch.ones_like(weight)
    return made


def places(audit):
    assert [why for bug in BUGS for why in audit.not_watched.get(bug, []) if "failed" in why] == []
    return [(hit.bug, Path(hit.file).name, hit.line) for hit in audit.hits if hit.bug in BUGS]


def test_adam_is_found_once_its_model_is_unfrozen_and_steps_as_before():
    def train():
        first, *others = weights(17)
        optimizer = torch.optim.AdamW([first], foreach=True)
        optimizer.step()
        optimizer.add_param_group({"params": others})
        optimizer.step()
        return sys._getframe().f_lineno - 1, others[-1]

    with bugbook.audit() as audit:
        line, weight = train()
    assert places(audit) == [("adam_peak_memory", Path(__file__).name, line)]
    assert "64 MiB" in audit.hits[0].seen
    assert torch.equal(weight, train()[1])


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.optim.Adam(weights(16)),
        lambda: torch.optim.Adam(weights(15), foreach=True),
        lambda: torch.optim.RMSprop(weights(16), foreach=True),
        lambda: fixes.Adam(weights(16), foreach=True, max_bytes=2**26),
    ],
    ids=["the loop", "a small model", "another optimizer", "the fix with large buckets"],
)
def test_a_near_miss_of_adam_is_silent(make):
    with bugbook.audit() as audit:
        make().step()
    assert places(audit) == []


def near_misses_and_adam():
    import torch

    def tensor(mib):
        return torch.empty(mib, 2**18, device="cuda")

    def afresh():
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    # Activations that are larger than the temporaries, and then smaller.
    model = [tensor(4).requires_grad_() for _ in range(18)]
    for weight in model:
        weight.grad = tensor(4)
    optimizer = torch.optim.AdamW(model)
    tensor(100)
    optimizer.step()
    afresh()
    optimizer.step()  # adam_peak_memory
    del model, optimizer, weight

    # Memory that was in use at once, whose peak the program has forgotten.
    afresh()
    kept = [tensor(12)]
    for _ in range(18):
        kept.append(torch.cat([kept[-1], tensor(1)]))
    del kept[:-1]
    torch.cuda.reset_peak_memory_stats()
    torch.cat([kept.pop(), tensor(1)])

    # A window that slides.
    afresh()
    cache, new = tensor(20), tensor(2)
    for _ in range(20):
        cache = torch.cat([cache[2:], new])


def growing():
    import torch

    model = torch.empty(2**29, dtype=torch.uint8, device="cuda")  # which hides the ratio
    caches, new = [model.new_empty(16, 2**20) for _ in range(2)], model.new_empty(2, 2**20)
    for step in range(40):
        start = 2 if step < 10 else 0  # a window at first
        for layer in range(2):
            caches[layer] = torch.cat([caches[layer][start:], new])  # allocator_hoarding


@pytest.mark.slow
@pytest.mark.parametrize("program", [near_misses_and_adam, growing])
def test_only_the_marked_lines_are_hit_on_a_gpu(program, tmp_path):
    if obstacle := drygpu.obstacle():
        pytest.skip(obstacle)
    source, script = inspect.getsource(program), tmp_path / "repro.py"
    script.write_text(f"{source}\n{program.__name__}()\n")
    with bugbook.audit() as audit:
        outcome = Runner(dry_gpus=1, values=False).run(resolve(str(script)))
    assert outcome.symptom is None, outcome.detail
    lines = list(enumerate(source.splitlines(), 1))
    marked = [(bug, script.name, n) for n, line in lines for bug in BUGS if line.endswith(bug)]
    assert places(audit) == marked


ON_A_GPU = """import torch
table = torch.nn.Embedding(1, 4, dtype=torch.bfloat16, device="cuda")
table(torch.zeros(1000, dtype=torch.int64, device="cuda")).sum().backward()
torch.nn.functional.batch_norm(torch.randn(50_000, 4).cuda() + 4093, None, None, training=True)
points = 1000 + torch.rand(30, 2, device="cuda")
torch.cdist(points, points)
x = torch.randn(1, 2, 2, 1024, 8, device="cuda")
torch.nn.functional.scaled_dot_product_attention(x, x, x)
"""


@pytest.mark.slow
def test_the_cpu_that_computes_for_a_dry_gpu_adds_no_hit_of_its_own(tmp_path):
    if obstacle := drygpu.obstacle():
        pytest.skip(obstacle)
    (script := tmp_path / "repro.py").write_text(ON_A_GPU)
    with bugbook.audit() as audit:
        outcome = Runner(dry_gpus=1).run(resolve(str(script)))
    assert outcome.symptom is None, outcome.detail
    hits = [(hit.bug, Path(hit.file).name, hit.line, hit.calls) for hit in audit.hits]
    assert hits == [
        ("cdist_cancellation", "repro.py", 6, 1),
        ("attention_fifth_dim", "repro.py", 8, 1),
    ]

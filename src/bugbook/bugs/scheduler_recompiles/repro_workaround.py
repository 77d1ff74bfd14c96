"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

import torch


# --- The workaround
def use_tensor_rates(optimizer):  # call it before you make the scheduler
    assert torch.__version__ >= "2.10", "SequentialLR spoils a tensor rate in older releases"
    for group in optimizer.param_groups:  # each needs a tensor of its own
        group["lr"] = torch.tensor(float(group["lr"]), dtype=torch.float64)


# --- The repro, with it, and with SGD, which recompiles on every release
graphs, schedulers = [], torch.optim.lr_scheduler


def counting(graph, inputs):
    graphs.append(torch._dynamo.lookup_backend("aot_eager")(graph, inputs))
    return graphs[-1]


for kind in (torch.optim.AdamW, torch.optim.SGD):
    weight = torch.nn.Parameter(torch.ones(8))
    weight.grad = torch.ones(8)
    optimizer = kind([weight], lr=0.01)
    use_tensor_rates(optimizer)
    scheduler = schedulers.CosineAnnealingLR(optimizer, 100)
    step, totals = torch.compile(optimizer.step, backend=counting), []
    for _ in range(4):
        step()
        scheduler.step()
        totals.append(len(graphs))
    assert 0 < totals[0] == totals[-1], "every new learning rate compiles the step again"


# --- A near miss: two groups must get the rates that floats give them
def rates(prepare, schedule, *metric):
    groups = [{"params": [torch.nn.Parameter(torch.ones(2))]} for _ in range(2)]
    optimizer = torch.optim.AdamW(groups, lr=0.01)
    prepare(optimizer)
    scheduler, seen = schedule(optimizer), []
    for _ in range(5):
        optimizer.step()
        scheduler.step(*metric)
        seen.append([float(group["lr"]) for group in optimizer.param_groups])
    return seen


def warm_up(optimizer):
    stages = [schedulers.LinearLR(optimizer, 0.1), schedulers.CosineAnnealingLR(optimizer, 9)]
    return schedulers.SequentialLR(optimizer, stages, [2])


for case in (
    [lambda optimizer: schedulers.ReduceLROnPlateau(optimizer, patience=0), 1.0],
    [lambda optimizer: schedulers.LambdaLR(optimizer, [lambda _: 0.01, lambda _: 1.0])],
    [lambda optimizer: schedulers.CyclicLR(optimizer, 0.01, [0.1, 0.2], 2)],
    [lambda optimizer: schedulers.CosineAnnealingWarmRestarts(optimizer, 2)],
    [warm_up],
):
    got, expected = rates(use_tensor_rates, *case), rates(lambda optimizer: None, *case)
    torch.testing.assert_close(got, expected, rtol=1e-9, atol=0)

"""This passes if the workaround cures the repro, and leaves a near miss as it was."""

# --- The workaround
import contextlib

import torch


class DistributedDataParallel(torch.nn.parallel.DistributedDataParallel):
    def no_sync(self):  # averages every micro-batch, where a parameter may go unused
        return contextlib.nullcontext() if self.find_unused_parameters else super().no_sync()


# --- The repro, with it, and as a near miss micro-batches that use the same head
class Heads(torch.nn.ModuleList):
    def forward(self, x, task):
        return self[task](x)


torch.distributed.init_process_group("gloo")
x = torch.tensor([1.0 + 2 * torch.distributed.get_rank()])  # the mean gradient is 2
for tasks, expected in (((0, 1), [2, 2]), ((1, 1), [None, 4]), ((0, 0), [4])):
    model = Heads(torch.nn.Linear(1, 1) for _ in expected)
    ddp = DistributedDataParallel(model, find_unused_parameters=len(model) > 1)
    with ddp.no_sync():
        ddp(x, tasks[0]).backward()
    ddp(x, tasks[1]).backward()
    got = [None if head.weight.grad is None else head.weight.grad.item() for head in model]
    torch.distributed.barrier()
    assert got == expected, f"the first head has the gradient {got[0]}, and the last {got[-1]}"

"""Make a call allocate its result where a marked tensor has just been freed."""

from collections.abc import Callable

from torch import Tensor

_BLOCKS = 64
_ATTEMPTS = 100


def on_recycled_block(call: Callable[[], Tensor], marked: Tensor) -> Tensor:
    """The result of `call`, from a run in which it got the address of a freed copy of `marked`."""
    misses = []  # kept, so that the holes they fell into stay plugged
    for _ in range(_ATTEMPTS):
        blocks = [marked.clone() for _ in range(_BLOCKS)]
        addresses = {block.data_ptr() for block in blocks}
        blocks = blocks[::8]  # the survivors keep the freed ones from going back to the system
        result = call()
        if result.data_ptr() in addresses:
            return result
        misses.append(result)
    raise RuntimeError(f"the allocator did not reuse a freed block in {_ATTEMPTS} attempts")

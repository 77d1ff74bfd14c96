"""Grow a cache in four ways, and print as JSON what the allocator did, with sizes in MiB."""

import json

import torch

STEPS, MIB = 32, 2**20
new = torch.empty(1, 2 * MIB, dtype=torch.uint8, device="cuda")


def rows(count):  # the allocator sees only sizes, so nothing need be copied
    return new.new_empty(count, 2 * MIB)


def cat():  # the allocations of cache = torch.cat([cache, new])
    cache = rows(0)
    for _ in range(STEPS):
        cache = rows(len(cache) + 1)
        yield


def empty_cache():
    for _ in cat():
        torch.cuda.empty_cache()
        yield


def largest_first():
    rows(3 * STEPS)  # freed at once, but its segment stays
    yield from cat()


def doubling():  # the allocations of fix.GrowingTensor
    room = rows(0)
    for length in range(STEPS):
        if length == len(room):
            room = rows(max(1, 2 * length))
        yield


def watch(way):
    torch.cuda.empty_cache()
    torch.cuda.reset_accumulated_memory_stats()
    seen = {"allocated": [], "reserved": [], "calls": []}
    for _ in way():
        stats = torch.cuda.memory_stats()
        seen["allocated"].append(stats["allocated_bytes.all.current"] // MIB)
        seen["reserved"].append(stats["reserved_bytes.all.current"] // MIB)
        seen["calls"].append([stats["segment.all.allocated"], stats["segment.all.freed"]])
        if way is cat:
            seen["segments"] = [
                [(block["size"] // MIB, block["state"]) for block in segment["blocks"]]
                for segment in torch.cuda.memory_snapshot()
            ]
    return seen


def seconds(way):  # NaN on a dry GPU
    torch.cuda.empty_cache()
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    list(way())
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1000


ways = (cat, empty_cache, largest_first, doubling)
found = {way.__name__: dict(watch(way), seconds=min(map(seconds, [way] * 3))) for way in ways}
print(json.dumps(found, separators=(",", ":")))

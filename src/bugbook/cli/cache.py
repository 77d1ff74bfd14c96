"""bugbook cache"""

import argparse
import datetime
import json

from bugbook.cli.common import Commands, print_table
from bugbook.core.errors import UsageError


def add_parser(commands: Commands) -> None:
    parser = commands.add_parser("cache", help="list or clear the installed releases of torch")
    parser.add_argument("action", nargs="?", choices=("list", "clear"), default="list")
    parser.add_argument("--torch", metavar="SPEC", help="only these releases")
    parser.add_argument("--json", action="store_true", help="list as JSON instead of a table")
    parser.set_defaults(handler=_cache)


def _cache(arguments: argparse.Namespace) -> int:
    if arguments.action == "list":
        return _list(arguments.torch, arguments.json)
    if arguments.json:
        raise UsageError("--json goes with `cache list`, not with `cache clear`.")
    return _clear(arguments.torch)


def _chosen(spec: str) -> list[str]:
    from bugbook.releases import cache, versions

    present = [entry.release for entry in cache.environments()]
    chosen = versions.select(spec, lambda: present)
    if absent := [release for release in chosen if release not in present]:
        raise UsageError(f"the cache does not hold {', '.join(absent)}.")
    return chosen


def _list(spec: str | None, as_json: bool) -> int:
    from bugbook.releases import cache

    entries = cache.environments()
    total, limit = cache.total_size(entries), cache.limit()
    if spec is not None:
        chosen = _chosen(spec)
        entries = [entry for entry in entries if entry.release in chosen]
    rows = [(e, datetime.date.fromtimestamp(e.used).isoformat()) for e in entries]
    if as_json:
        listed = [
            {
                "torch": e.release,
                "build": e.build,
                "bytes": e.size,
                "used": day,
                "python": str(e.python),
            }
            for e, day in rows
        ]
        table = {"folder": str(cache.root()), "bytes": total, "limit": limit}
        print(json.dumps({"format": 1, **table, "environments": listed}, indent=2))
        return 0
    if rows:
        print_table(
            ["TORCH", "BUILD", "SIZE", "USED"],
            [(e.release, e.build, cache.readable(e.size), day) for e, day in rows],
        )
    print(f"{cache.readable(total)} of {cache.readable(limit)} in {cache.root()}")
    return 0


def _clear(spec: str | None) -> int:
    from bugbook.core.progress import say
    from bugbook.releases import cache

    busy = cache.clear(None if spec is None else _chosen(spec))
    for folder in busy:
        say(f"bugbook: {folder.name} is in use, and was kept.")
    print(f"The cache now holds {cache.readable(cache.total_size(cache.environments()))}.")
    return 1 if busy else 0

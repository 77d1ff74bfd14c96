"""Read the examples that a target of `bugbook check` lists."""

import functools
import importlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from bugbook.core.errors import UsageError
from bugbook.hunt.cases.calls import Call
from bugbook.hunt.cases.errors import headline
from bugbook.hunt.cases.literals import is_plain
from bugbook.hunt.subjects.examples import Example, example_of, name_of

_LISTS = ("EXAMPLES", "op_db")
_FORM = "EXAMPLES = [functools.partial(my_op, x, dim=1), ...]"
_SAMPLES_READ, _SAMPLES_KEPT = 50, 3


def examples_in(targets: Sequence[str]) -> list[Example]:
    """Read the targets. Each is a file or a module, perhaps with `:NAME` for the list in it."""
    sys.path.insert(0, str(Path.cwd()))  # as `python -m` has it
    examples: list[Example] = []
    owners: dict[str, object] = {}
    for target in dict.fromkeys(targets):
        for name, entry in _entries(target):
            function = getattr(entry, "func", None)
            if name is None and function is not None:
                if getattr(function, "__name__", "") == "<lambda>":
                    raise UsageError(f"{target}: a lambda has no name. {_use_a_dict('my_op')}")
                owner = _owner(function)
                if owners.setdefault(name := name_of(function), owner) != owner:
                    raise UsageError(f"{target}: two operators are {name}. {_use_a_dict(name)}")
            with _users_code(f"{target}, {name or entry.name}"):
                examples += _examples(entry, name)
    return examples


def _use_a_dict(name: str) -> str:
    return f'Name the examples with a dict: EXAMPLES = {{"{name}": partial(...)}}'


def _owner(function: Any) -> object:
    """What the examples of one operator share, to tell two operators of one name apart."""
    function = getattr(function, "__self__", None) or function
    return type(function) if isinstance(function, torch.nn.Module) else function


@contextmanager
def _users_code(what: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):  # stdout may be for JSON
            yield
    except UsageError as error:
        raise UsageError(f"{what}: {error}") from error
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at {f.filename}:{f.lineno}" for f in frames if f.name == "<module>"]
        raise UsageError(f"{what} fails{''.join(lines[:1])} with {headline(error)}") from error


def _entries(target: str) -> Iterator[tuple[str | None, Any]]:
    where, chosen = re.split(r":(?=\w+$)|$", target, maxsplit=1)
    torch.manual_seed(0)  # so that a baseline meets the same values again
    with _users_code(where):
        module = _import(where)
    lists = [
        getattr(module, name) for name in ([chosen] if chosen else _LISTS) if name in dir(module)
    ]
    if not lists:
        raise UsageError(f"{where} defines no {chosen or ' or '.join(_LISTS)}. Write {_FORM}")
    if not all(isinstance(listed, list | tuple | Mapping) for listed in lists) or not any(lists):
        raise UsageError(f"{target} lists no examples. Write {_FORM}")
    for listed in lists:
        for name, entries in listed.items() if isinstance(listed, Mapping) else [(None, listed)]:
            for entry in entries if isinstance(entries, list) or name is None else [entries]:
                if not (isinstance(entry, functools.partial) or hasattr(entry, "sample_inputs")):
                    kind = type(entry).__name__
                    raise UsageError(f"{target} lists a {kind}, not a call. Write {_FORM}")
                yield None if name is None else str(name), entry


def _import(where: str) -> ModuleType:
    path = Path(where).absolute()
    if path.suffix != ".py" and all(map(str.isidentifier, where.split("."))):
        return importlib.import_module(where)
    if not path.is_file() or path.suffix != ".py":
        raise UsageError("there is no such Python file.")
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    sys.path.insert(0, str(root))
    parts = path.relative_to(root).with_suffix("").parts
    if len(parts) > 1:  # in a package, whose other modules it may import
        return importlib.import_module(".".join(parts).removesuffix(".__init__"))
    # Two targets may have the same file name, or that of a module which is loaded already.
    name = f"{path.stem}_{len(sys.modules)}" if path.stem in sys.modules else path.stem
    spec: Any = importlib.util.spec_from_file_location(re.sub(r"\W", "_", name), path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _examples(entry: Any, name: str | None) -> list[Example]:
    if isinstance(entry, functools.partial):
        return [example_of(entry.func, entry.args, entry.keywords, name)]
    name = name or ".".join(filter(None, (entry.name, entry.variant_test_name)))
    dtypes = entry.supported_dtypes("cpu")
    if not dtypes:
        raise UsageError("it has no dtype for the CPU.")
    dtype = min(dtypes, key=lambda d: (d != torch.float32, not d.is_floating_point, str(d)))
    torch.manual_seed(0)
    by_ranks: dict[object, Example] = {}
    for sample in islice(entry.sample_inputs("cpu", dtype), _SAMPLES_READ):
        args = (sample.input, *sample.args)
        tensors = Call(entry.op, args, sample.kwargs, name).tensors
        if tensors and all(is_plain(tensor) and tensor.numel() for tensor in tensors):
            example = example_of(entry.op, args, sample.kwargs, name)
            by_ranks.setdefault((*(t.ndim for t in tensors), len(args), *sample.kwargs), example)
    if not by_ranks:
        raise UsageError("it has no sample of dense tensors that are not empty.")
    # More dims leave more to go wrong.
    return sorted(by_ranks.values(), key=lambda its: -its.call.tensors[0].ndim)[:_SAMPLES_KEPT]

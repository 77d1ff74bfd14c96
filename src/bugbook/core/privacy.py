"""Take home folders, and the user's and the host's names, out of text that will be shared."""

import getpass
import io
import os
import pwd
import re
import socket
import tokenize
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from bugbook.core import host
from bugbook.core.records import Outcome

AnyOutcome = TypeVar("AnyOutcome", bound=Outcome)

# These name nobody, and are words that a message may need.
_COMMON = {"root", "user", "admin", "test", "ubuntu", "debian", "linux", "localhost", "torch"}
_ANY_HOME = re.compile(r"""(?:(?<![\w.])(?:/home|/Users)/|\b[A-Z]:\\+Users\\+)[^\s/\\"':,)]+""")
_CONTROLS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def scrub(text: str, code_words: Collection[str] = ()) -> str:
    """`code_words` are a script's names. A user called max must not cost it `torch.max`."""
    users, homes = _account()
    for home in sorted(homes, key=len, reverse=True):
        text = re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w-])", "~", text)
    text = _ANY_HOME.sub("~", text)
    hosts = (socket.gethostname(), socket.gethostname().partition(".")[0])
    names = dict.fromkeys(users, "<user>") | dict.fromkeys(hosts, "<host>")
    for name in sorted(filter(None, names), key=len, reverse=True):
        word = re.escape(name)
        if name.lower() in _COMMON or name in code_words or len(name) < 3:
            pattern = rf"(?<!\w){word}(?=@)|(?<=@){word}(?!\w)|(?<=torchinductor_){word}(?!\w)"
            if name.lower() not in _COMMON:
                pattern += rf"|(?<=/){word}(?=/)"
        else:
            pattern = rf"(?<![^\W_]){word}(?![^\W_])"
        text = re.sub(pattern, names[name], text)
    return text


def without_paths(text: str) -> str:
    """Leave the part of each path that is the same on every machine."""
    environment = rf"{re.escape(str(host.cache_folder()))}/releases/environments/[^/]+/prefix/"
    text = re.sub(environment, "/", text)
    text = re.sub(
        r"""(?<![^\s"'(\[])/(?:[^\s"'()]{0,500}/)?lib(?:64)?/python3[.\d]*t?/(?:\w+-packages/)?""",
        "",
        text,
    )
    text = text.replace(f"{Path(__file__).parents[2]}/", "")
    return text if Path.home() == Path("/") else text.replace(f"{Path.home()}/", "~/")


def scrub_output(text: str, source: str = "") -> str:
    """Also shortens the paths of installed packages, and drops what steers a terminal."""
    text = _CONTROLS.sub("", re.sub(r"\r\n?", "\n", text))
    return scrub(without_paths(text), _code_words(source))


def scrub_outcome(outcome: AnyOutcome, source: str) -> AnyOutcome:
    return outcome.with_text(lambda text: scrub_output(text, source))


def scrub_script(source: str) -> str:
    """Only its strings and comments can change."""
    return scrub(source, _code_words(source))


def _code_words(source: str) -> set[str]:
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    names = [token.string for token in tokens if token.type == tokenize.NAME]
    return {word for name in names for word in (name, *name.split("_"))}


def _account() -> tuple[set[str], set[str]]:
    users, homes = set(), {os.environ.get("HOME", "")}
    with suppress(KeyError, OSError):  # a container's user may have no name
        users.add(getpass.getuser())
        entry = pwd.getpwuid(os.getuid())
        users.add(entry.pw_name)
        homes.add(entry.pw_dir)
    return users, {home.rstrip("/") for home in homes} - {""}

"""Take secrets, home folders, and the user's and host's names out of text that will be shared."""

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

from bugbook.core import host

# These name nobody, and are words that a message may need.
_COMMON = {"root", "user", "admin", "test", "ubuntu", "debian", "linux", "localhost", "torch"}
_ANY_HOME = re.compile(r"""(?:(?<![\w.])(?:/home|/Users)/|\b[A-Z]:\\+Users\\+)[^\s/\\"':,)]+""")
_CONTROLS = re.compile(r"\x1b\[[\d;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")

_COLOURS = re.compile(r"\x1b\[[\d;]*m")

MASK = "REDACTED"  # a plain word, which Markdown and HTML both show
_TOKENS = (
    r"gh[pousr]_[A-Za-z\d]{30,}|github_pat_\w{40,}|glpat-[\w-]{20,}",  # GitHub, GitLab
    r"(?:hf|api_org)_[A-Za-z\d]{30,}",  # Hugging Face
    r"(?:AKIA|ASIA)[A-Z\d]{16}\b",  # AWS
    r"sk-(?:ant|proj|svcacct|admin|or)-[\w-]{20,}|sk-[A-Za-z\d]{32,}",  # Anthropic, OpenAI
    r"(?:xox[a-z]|xapp)-\d[\w-]{10,}|(?<=hooks\.slack\.com/services/)[\w/]{20,}",  # Slack
    r"AIza[\w-]{35}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"pypi-Ag[\w-]{40,}|npm_[A-Za-z\d]{36}|[sr]k_live_[A-Za-z\d]{20,}",  # PyPI, npm, Stripe
    r"wandb_v1_\w{40,}",
    r"eyJ[\w-]{8,500}+\.eyJ[\w-]{8,}+\.[\w-]*",  # JWT
)
_NAME = r"(?:(?:api|access|secret|account|private)[_-]?key|secret|token|password)"
_ASSIGNED = r"""\\?["']?\]?(?:: ?str)? *[:=,] *[bf]?\\?["']"""
# These tell a key from the name of a tokenizer's token, a variable or a placeholder.
_RANDOM = r"(?=[\w+/=.-]{0,80}\d)(?=[\w+/=.-]{0,80}[A-Za-z\d]{12})[\w+/=.-]{16,}"
_LITERAL = r"(?![{$%<])"
# In each of these, the group is the secret.
_SECRETS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"(?:(?<![A-Za-z\d])|(?<=\\[nrt]))({'|'.join(_TOKENS)})",
        rf"(?i){_NAME}{_ASSIGNED}({_RANDOM})",
        rf"(?i){_NAME}(?: *[:=] *| )((?=[A-Za-z+/]{{0,80}}\d)[A-Za-z\d+/]{{32,}}+=*+)(?![\w(])",
        rf"""(?i)password["']?\]? *[:=] *["']{_LITERAL}([^\s"'\\]+)(?=["'])""",
        r"""wandb[. ]login[^\n]{1,40}?\b((?:local-)?[\da-f]{40})\b""",
        rf"\b(?:Bearer|Authorization\W{{1,4}}(?:Basic|[Tt]oken)) +({_RANDOM})",
        rf"""://[^\s/:@"']{{0,200}}:{_LITERAL}([^\s/"'\\]{{1,500}})(?=@|&#64;)""",
        rf"(?i)[?&](?:sig|(?:x-\w+-)?signature|\w*token|\w*key)=({_RANDOM}[\w%]*)",
    )
]
# A key's lines may be those of a file, of a string with \n in it, or of several strings.
_GAP = r"""(?:\\+[nr]|[\s"',#>]|(?<= )\+ )++"""
_PRIVATE_KEY = re.compile(
    r"(-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----"
    rf"""(?:{_GAP}(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\"']*)*)"""
    rf"((?:{_GAP}[A-Za-z\d+/=]{{16,}}+)+(?:(?:{_GAP}[A-Za-z\d+/=]++){{1,2}}(?={_GAP}-----END))?)"
)


def mask_secrets(text: str) -> str:
    """Mask well-known tokens, private keys, and values of names such as `password`."""
    plain = _COLOURS.sub("", text)  # a traceback's colours come between a name and its value
    masked = _PRIVATE_KEY.sub(_without_key, plain)
    for pattern in _SECRETS:
        masked = pattern.sub(_without_group, masked)
    return text if masked == plain else masked


def _without_group(found: re.Match[str]) -> str:
    text = found.string
    return text[found.start() : found.start(1)] + MASK + text[found.end(1) : found.end()]


def _without_key(found: re.Match[str]) -> str:
    """Mask a private key line by line, so that a script's quotes and line numbers stay."""
    return found[1] + re.sub(rf"({_GAP})[A-Za-z\d+/=]+", rf"\1{MASK}", found[2])


def scrub(text: str, code_words: Collection[str] = ()) -> str:
    """Mask secrets, home folders, and the user's and host's names.

    `code_words` are the names in a script, so that `torch.max` survives a user called max.
    """
    text, (users, homes) = mask_secrets(text), _account()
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
    """Shorten each path to the part that is the same on every machine."""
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
    """Scrub what a script printed, shorten its paths, and drop terminal control codes."""
    text = _CONTROLS.sub("", re.sub(r"\r\n?", "\n", text))
    return scrub(without_paths(text), _code_words(source))


def scrub_script(source: str) -> str:
    """Scrub a script. Only its strings and comments can change."""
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

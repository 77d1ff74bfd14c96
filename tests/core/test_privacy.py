"""Secrets in text that will be shared. The fakes are built in parts, so that no scanner objects."""

import ast

import pytest

from bugbook.catalog import discovery
from bugbook.core import privacy

BODY = "aB3dE5" * 6
HEX = "0a1b2c3d4e" * 4
TOKENS = [
    *(f"{prefix}_{BODY}" for prefix in ("ghp", "gho", "hf", "npm", "sk_live")),
    *(f"{prefix}-{BODY}" for prefix in ("sk", "sk-proj", "sk-ant-api03", "xoxb-12", "glpat")),
    "github" + "_pat_" + BODY * 2,
    "AK" + "IA" + "AB3D" * 4,
    "AI" + "za" + BODY[:35],
    "pypi" + "-Ag" + BODY * 2,
    ".".join(["ey" + "J" + BODY] * 2 + [BODY]),
]


@pytest.mark.parametrize("token", TOKENS, ids=lambda token: token[:7])
@pytest.mark.parametrize("script", ["login('{}')", "f()  # use {}.", r"print('a\n{}')"])
def test_a_token_is_masked_wherever_it_stands(token, script):
    for scrub in (privacy.scrub_script, privacy.scrub_output):
        assert scrub(script.format(token)) == script.format("REDACTED")


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("os.environ['WANDB_API_KEY'] = '{}'", HEX),
        ("wandb.login(key='{}')", HEX),
        ("$ wandb login --relogin {}", HEX),
        ("export WANDB_API_KEY={} && ls", HEX),
        ("aws_secret_access_key = {}", BODY + "/a+b"),
        ("environ({{'MY_TOKEN': '{}'}})", BODY),
        ("connect(password='{}')", "hunter2!"),
        ("postgres://me:{}@db.example/a", "p@ss:word"),
        ("Authorization: Bearer {}", BODY),
        ("https://a.example/b.pt?X-Amz-Signature={}&c=1", HEX),
    ],
)
def test_a_secret_is_known_by_what_is_around_it(text, secret):
    assert privacy.mask_secrets(text.format(secret)) == text.format("REDACTED")


@pytest.mark.parametrize(
    ("start", "gap", "end"), [('"""', "\n", '"""'), ('"', r"\n", '"'), ('("', '\\n"\n  "', '")')]
)
def test_a_private_key_goes_and_the_script_keeps_its_shape(start, gap, end):
    def script(*lines):
        first, last = (f"-----{word} RSA PRIVATE" + " KEY-----" for word in ("BEGIN", "END"))
        return f"key = {start}{gap.join([first, *lines, last])}{end}\nuse(key)"

    masked = privacy.scrub_script(script(f"+{BODY}/", f"n{BODY}", "aB=="))
    assert masked == script(*["REDACTED"] * 3)
    assert len(ast.parse(masked).body) == 2


@pytest.mark.parametrize(
    "text",
    [
        "pad_token='<|reserved_special_token_0|>', eos_token='reserved_special_token_12'",
        "token = hf_hub_download_with_a_very_long_name_2(x)",
        "url = f'https://{user}:{password}@a.example'",
        "tcp://127.0.0.1:29500, https://a.example:80/@me",
        f"commit {HEX} of task-specific-{BODY}",
        "\x1b[31mRuntimeError\x1b[0m: a token is missing",
    ],
)
def test_ordinary_text_stays(text):
    assert privacy.mask_secrets(text) == text


def test_nothing_in_the_built_in_bugs_is_taken_for_a_secret():
    texts = [path.read_text() for path in discovery.PACKAGE.glob("bugs/[!_]*/*.*")]
    assert texts
    assert [text for text in texts if privacy.mask_secrets(text) != text] == []

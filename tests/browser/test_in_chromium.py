"""The site as a reader meets it, in Chromium: `make test-site`."""

import runpy
import shutil
import tomllib
from pathlib import Path

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell
from playwright.sync_api import expect, sync_playwright
from toy_notebooks import build, card, write

from bugbook.catalog import discovery
from bugbook.cli import main

NOTEBOOKS = discovery.PACKAGE.parents[1] / "notebooks"
BUGS = discovery.built_in().all_bugs()
QUERIES = tomllib.loads(Path(__file__).with_name("queries.toml").read_text())
PHONE = {"viewport": {"width": 390, "height": 800}}
MARKUP = "</script><img src=x onerror=\"document.title='ran'\"> & 'quoted'"
REPRO = 'import torch\n\nassert torch.ones(1) < 2, "a & b"\n'
STANDINGS = ("seen", "reported", "likely", "unknown", "unlikely", "absent")
TRACEBACK = """Traceback (most recent call last):
  File "/home/ada/sort/train.py", line 212, in <module>
    loss = model(batch.to(device)).mean()
  File "/opt/env/lib/python3.12/site-packages/torch/nn/modules/module.py", line 1751, in _call_impl
    return forward_call(*args, **kwargs)
  File "/home/ada/sort/model.py", line 40, in forward
    {}
{}"""
NOT_CUDA = (
    "RuntimeError: iter.device(arg).is_cuda() INTERNAL ASSERT FAILED at "
    r'"C:\work\aten\src\ATen\native\cuda\Loops.cuh":61, please report a bug to PyTorch.'
)
NO_MEMORY = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 37.50 GiB. GPU 0 has a total "
    "capacity of 23.65 GiB of which 21.02 GiB is free. Of the allocated memory 2 GiB is allocated "
    "by PyTorch, and 9 MiB is reserved by PyTorch but unallocated. If reserved but unallocated "
    "memory is large try setting PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True to avoid "
    "fragmentation."
)
ILLEGAL = """RuntimeError: CUDA error: an illegal memory access was encountered
CUDA kernel errors might be asynchronously reported at some other API call."""


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need `chromium` on PATH."
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a file. The test fails if the page logs an error or asks for anything from outside."""
    contexts, complaints = [], []

    def open_file(path, **options):
        contexts.append(context := browser.new_context(**options))
        context.set_default_timeout(30_000)
        page = context.new_page()
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: message.type == "error" and complaints.append(message))
        page.on("request", lambda its: its.url.startswith("http") and complaints.append(its))
        page.goto(path.as_uri())
        return page

    yield open_file
    for context in contexts:
        context.close()
    assert not complaints


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return build(NOTEBOOKS, tmp_path_factory.mktemp("site"))


@pytest.fixture(scope="module")
def toys(tmp_path_factory):
    """Thirty bugs, five of each standing in 2.1.0, and four odd notebooks."""
    folder = tmp_path_factory.mktemp("toys")
    for number, standing in enumerate(STANDINGS * 5):
        releases = {"2.1.0": standing, "2.10.0": "absent", "2.9.0": "seen"}
        facts = {"title": f"Bug {number}", "releases": releases, "keywords": [f"torch.op{number}"]}
        write(folder, f"{standing}_{number}", card(**facts))
    write(folder, "library", card(title="Other", package="other", releases={"2.1.0": "seen"}))
    write(folder, "markup", card(title=MARKUP, trigger=MARKUP, keywords=[MARKUP]))
    write(folder, "prose", new_markdown_cell("Wombats dig burrows.\n\nBirds nest."))
    write(folder, "magic", new_code_cell(f"%%repro --dry-gpus 2\n{REPRO}", execution_count=1))
    return build(folder)


def listed(page, within=""):
    links = page.locator(f"{within} .rows a:visible")
    return links.evaluate_all("all => all.map(its => its.getAttribute('href').slice(0, -5))")


def search(page, query):
    page.get_by_label("Symptom, error or operator").fill(query)
    return listed(page)


def test_an_operator_or_an_error_finds_its_bug_first(visit, site):
    page = visit(site / "index.html")
    wanted = {
        "rsub": "rsub_wrong_device",
        "btrifact": "btrifact_empty_info",
        "lu_factor": "btrifact_empty_info",
        "torch.nn.functional.multi_margin_loss": "multi_margin_empty_batch",
        "MultiMarginLoss": "multi_margin_empty_batch",
        "ldex": "ldexp_gradient",
        "gradient is zero": "ldexp_gradient",
        "torch.tensor": "tensor_from_arrays",
        "segfault": "sort_radix_overflow",
        "slow matmul": "matmul_size_one_dim",
        "munmap_chunk(): invalid pointer\nAborted (core dumped)": "sort_radix_overflow",
        TRACEBACK.format("loss.backward()", "RuntimeError: repeated dim in permute"): (
            "permute_negative_dims"
        ),
        TRACEBACK.format("y = torch.lerp(a, b, 0.3)", NOT_CUDA): "lerp_cpu_scalar",
        TRACEBACK.format("y = torch.heaviside(a, b)", NOT_CUDA): "heaviside_cpu_scalar",
        TRACEBACK.format("y = torch.matmul(q, k)", NO_MEMORY): "matmul_broadcast_memory",
        TRACEBACK.format("s = torch._foreach_sqrt(squares)", NO_MEMORY): "adam_peak_memory",
        TRACEBACK.format("F.scaled_dot_product_attention(q)", NO_MEMORY): "attention_fifth_dim",
        NO_MEMORY: "allocator_hoarding",
        TRACEBACK.format("print(1 - x)", ILLEGAL): "rsub_wrong_device",
    }
    found = {query: search(page, query) for query in wanted}
    assert {query: names[:1] for query, names in found.items()} == {
        query: [name] for query, name in wanted.items()
    }
    out_of_memory = found.pop(TRACEBACK.format("y = torch.matmul(q, k)", NO_MEMORY))
    assert {bug.kind for bug in BUGS if bug.id in out_of_memory} == {"Time and memory"}
    assert set(search(page, "OutOfMemoryError")) >= set(out_of_memory)
    assert len(search(page, "")) == len(discovery.built_in().chapters())


def test_common_words_and_unrelated_errors_find_nothing(visit, site):
    page = visit(site / "index.html")
    for query in (
        "torch",
        "RuntimeError",
        "RuntimeError: CUDA error: device-side assert triggered",
        TRACEBACK.format("y = F.conv2d(x, w, b, self.stride)", "RuntimeError: expected a Double"),
        'RuntimeError: ok INTERNAL ASSERT FAILED at "ir.cpp":6, please report a bug to PyTorch.',
    ):
        assert search(page, query) == [], query
        expect(page.get_by_role("status")).to_contain_text("No known bug matches")


def score(page, queries):
    """The symptoms whose first result is wrong, and the unrelated errors that match something."""

    def matches(query):
        search(page, query)
        return "No known bug matches" not in page.get_by_role("status").inner_text()

    first = {query: search(page, query)[:1] for query in queries["symptoms"]}
    missed = {q: got for q, got in first.items() if not set(got) & set(queries["symptoms"][q])}
    return missed, list(filter(matches, queries["unrelated"]))


@pytest.mark.parametrize(("name", "misses", "false_matches"), [("tuned", 3, 1), ("held_out", 3, 2)])
def test_symptoms_find_their_page_and_other_errors_none(visit, site, name, misses, false_matches):
    missed, matched = score(visit(site / "index.html"), QUERIES[name])
    print(f"{name}: missed {missed}, matched {matched}")
    assert len(missed) <= misses
    assert len(matched) <= false_matches


def test_the_prose_is_searched_and_quoted(visit, toys):
    page = visit(toys / "index.html")
    assert search(page, "wombat burrow") == ["prose"]
    expect(page.locator("#results .matched")).to_contain_text("Wombats dig burrows.")
    assert search(page, "wombat nest") == []


def test_a_search_from_any_page_is_kept_in_the_address(visit, site):
    page = visit(site / "docs.html")
    page.get_by_label("Symptom, error or operator").fill("ldexp & gradient")
    page.keyboard.press("Enter")
    page.wait_for_url("**/index.html#q=ldexp+%26+gradient")
    page.locator("#results .rows a").first.wait_for()
    assert listed(page)[0] == "ldexp_gradient"
    search(page, "rsub")
    page.get_by_label("torch version").select_option("2.4.1")
    assert page.url.endswith("index.html#q=rsub&torch=2.4.1")
    page.reload()
    expect(page.get_by_label("torch version")).to_have_value("2.4.1")
    assert listed(page) == ["rsub_wrong_device"]
    page.get_by_role("link", name="Bugs", exact=True).click()
    expect(page.locator("#everything")).to_be_visible()


def test_the_first_tab_skips_to_the_content(visit, site):
    page = visit(site / "ldexp_gradient.html")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Skip to the content")).to_be_in_viewport()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="Download the notebook")).to_be_focused()


def test_a_copied_fix_runs_and_a_copied_command_has_no_prompt(visit, site, tmp_path):
    def copied(name, button):
        page = visit(site / name, permissions=["clipboard-read", "clipboard-write"])
        page.get_by_role("button", name=button, exact=True).first.click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        return page.evaluate("navigator.clipboard.readText()")

    (tmp_path / "pasted.py").write_text(copied("adam_peak_memory.html", "Copy all of fix.py"))
    assert "AdamW" in runpy.run_path(str(tmp_path / "pasted.py"))
    command = copied("docs-site.md.html", "Copy")
    assert command.strip() == "bugbook site --from notebooks --out public"


def test_an_operator_with_no_notebook_leads_to_its_finding(visit, site):
    page = visit(site / "index.html")
    search(page, "F.pdist")
    page.locator("#faults a").click()
    expect(page.get_by_role("heading", name="pdist")).to_be_in_viewport()


def test_a_version_sorts_every_bug_by_what_is_known(visit, toys):
    page = visit(toys / "index.html")
    assert page.locator("option").all_inner_texts() == ["any", "2.10.0", "2.9.0", "2.1.0"]
    page.get_by_label("torch version").select_option("2.1.0")
    expect(page.get_by_role("status")).to_contain_text("5 seen, 5 reported, 5 inferred and 7 not")
    for standing in ("unlikely", "absent"):
        assert not listed(page, f"[data-standing={standing}]")
        page.locator(f"[data-standing={standing}] summary").click()
    for standing in STANDINGS:
        names = {name.split("_")[0] for name in listed(page, f"[data-standing={standing}]")}
        assert names == {standing, *(("library", "markup") if standing == "unknown" else ())}
        words = page.locator(f"[data-standing={standing}] .meaning").inner_text()
        assert ("inference" in words) == ("likely" in standing)
    assert search(page, "op29") == listed(page, "[data-standing=absent]") == ["absent_29"]


def test_a_users_text_stays_text(visit, toys):
    page = visit(toys / "index.html")
    assert search(page, f"ValueError: {MARKUP}") == ["markup"]
    expect(page.locator("#results h3")).to_have_text(MARKUP)
    expect(page.locator("#results .matched")).to_contain_text(MARKUP)
    assert not page.locator("img").count()


def test_every_page_and_figure_fits_a_phone(visit, site):
    page = visit(site / "index.html", **PHONE)
    for path in site.glob("*.html"):
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(its => its.open = true)")
        assert page.evaluate("document.documentElement.scrollWidth") == 390, path.name
        rights = page.locator("img, .card td").evaluate_all(
            "all => all.map(its => its.getBoundingClientRect().right)"
        )
        assert max(rights, default=0) <= 390, path.name
        hidden = "its => its.scrollWidth > its.clientWidth + 1"
        page.wait_for_function(f"() => ![...document.querySelectorAll('table')].some({hidden})")


def test_a_figure_can_be_enlarged(visit, site):
    page = visit(site / f"{BUGS[0].id}.html", **PHONE)
    page.locator("main img").first.click()
    assert page.locator("dialog img").bounding_box()["width"] >= 690
    page.get_by_role("button", name="Close").click()
    expect(page.locator("dialog")).to_be_hidden()


def test_the_repro_is_copied_and_the_notebook_downloaded(visit, site, toys):
    for path, script in {
        toys / "magic.html": REPRO,
        site / f"{BUGS[0].id}.html": BUGS[0].repro.read_text(),
    }.items():
        page = visit(path, permissions=["clipboard-read", "clipboard-write"])
        page.get_by_role("button", name="Copy the repro").first.click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        assert page.evaluate("navigator.clipboard.readText()") == script
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the notebook").click()
    assert download.value.suggested_filename == f"{BUGS[0].id}.ipynb"
    assert download.value.path().read_bytes() == (NOTEBOOKS / f"{BUGS[0].id}.ipynb").read_bytes()


def test_the_site_reads_without_its_script(visit, site):
    page = visit(site / "index.html", java_script_enabled=False)
    controls = page.locator(":is(button, textarea, select):visible")
    assert len(listed(page)) == len(discovery.built_in().chapters())
    assert not controls.count()
    page.locator(".rows a").first.click()
    expect(page.locator(".card")).to_be_visible()
    assert not controls.count()
    page.get_by_role("navigation", name="Contents").get_by_role("link").last.click()
    expect(page.locator("h2, h3").last).to_be_in_viewport()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_code_stand_out_in_both_themes(visit, site, scheme):
    page = visit(site / f"{BUGS[0].id}.html", color_scheme=scheme)

    def brightness(selector, colour):
        values = page.locator(selector).evaluate_all(
            "(all, name) => all.map(its => getComputedStyle(its)[name].match(/\\d+/g))", colour
        )
        return [(0.3 * int(r) + 0.6 * int(g) + 0.1 * int(b)) / 255 for r, g, b, *_ in values]

    (paper,) = brightness("body", "backgroundColor")
    assert (paper < 0.2) == (scheme == "dark")
    inks = brightness("p, a, td, .highlight span[class]:not(.w)", "color")
    assert min(abs(ink - paper) for ink in inks) > 0.3


def test_a_stopped_run_leads_from_the_index_to_its_cell(visit, tmp_path):
    (tmp_path / "bugbook.toml").write_text('format = 1\ntitle = "Mine"')
    (tmp_path / "bugs").mkdir()
    long_way_down = new_markdown_cell("Words.\n\n" * 100)
    cells = map(new_code_cell, ("1", "import time; time.sleep(300)", "3"))
    write(folder := tmp_path / "bugs/hangs", "hangs", long_way_down, *cells)
    (folder / "bug.toml").write_text('format = 1\nid = "hangs"\ntitle = "It hangs"')
    assert main(["run", str(folder), "--out", str(tmp_path / "run"), "--timeout", "12"]) == 1
    page = visit(build(tmp_path / "run") / "index.html")
    words = "cell 2 of 3 did not finish: stopped at the time limit of 12 s"
    expect(page.locator(".index li")).to_contain_text(words)
    page.get_by_role("link", name="It hangs").click()
    page.get_by_role("link", name="Go to the cell").click()
    expect(page.locator("#stopped-here")).to_be_in_viewport()
    expect(page.locator("#stopped-here")).to_contain_text("time.sleep(300)")

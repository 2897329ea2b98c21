"""The site in a real browser.

Without Chromium or requirements/browser.txt these are skipped, unless DLCONFORM_REQUIRE_BROWSER=1.
"""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from dlconform_reports.site import build
from picker_oracle import EVERY_ANSWER, unfounded
from recorded import RECORDINGS, recorded
from site_samples import (
    ALIGNED,
    BY_ALIGNMENT,
    FIX,
    MARKUP,
    ODD,
    collection,
    finding,
    layouts,
    report,
    result,
)

pytestmark = [pytest.mark.browser, pytest.mark.xdist_group("browser")]

PHONE, DESKTOP = {"width": 360, "height": 740}, {"width": 1280, "height": 900}
EVERY_KIND = [
    "index.html",
    "matrix/cuda-sim/dlpack.html",
    "can-i-pass.html?producer=alpha&consumer=beta&layout=negative-strides",
    "pairs/alpha/beta/cpu/dlpack.html#results",
    "frameworks/beta.html",
    "rules.html",
    "rules/layout.pair.values.html",
    "rules/streams.import.waits.html",
    "findings.html",
    "findings/cpu/misread.html",
    "findings/cuda-sim/race.html",
    "about.html",
]


def lacking(what):
    (pytest.fail if os.environ.get("DLCONFORM_REQUIRE_BROWSER") == "1" else pytest.skip)(what)


@pytest.fixture(scope="module")
def browser():
    names = [os.environ.get("DLCONFORM_BROWSER")] if "DLCONFORM_BROWSER" in os.environ else []
    path = next(filter(None, map(shutil.which, names or ["chromium", "google-chrome"])), None)
    if path is None:
        lacking("there is no chromium on PATH, or at DLCONFORM_BROWSER")
    try:
        import axe_playwright_python  # noqa: F401
        from playwright.sync_api import sync_playwright
    except ImportError as error:
        lacking(f"{error}: pip install -r requirements/browser.txt")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=[offline, "--disable-gpu"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served") / "some" / "prefix"
    build(collection(), folder)
    return folder


@pytest.fixture(scope="module")
def served(folder):
    handler = partial(SimpleHTTPRequestHandler, directory=folder.parent.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/some/prefix/"
        server.shutdown()


@pytest.fixture
def visit(browser, folder):
    """Opens a page. Any error in the console, or request beyond the site, fails the test."""
    problems, contexts = [], []

    def open_page(path, base=None, **options):
        base = base or f"{folder.as_uri()}/"
        contexts.append(browser.new_context(base_url=base, **options))
        page = contexts[-1].new_page()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error.message))
        page.on("request", lambda sent: sent.url.startswith(base) or problems.append(sent.url))
        page.goto(path)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


def says(locator, *texts):
    from playwright.sync_api import expect

    for text in texts:
        expect(locator).to_contain_text(text, timeout=20_000)


def test_from_a_cell_to_a_finding_and_its_script_under_a_prefix(visit, served):
    page = visit("./", served, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("link", name="alpha to beta: shared crash hazard").click()
    says(page.locator("h1"), "alpha 1.0 → beta 0.10")
    page.get_by_role("link", name="the summary of abort").click()
    says(page.locator("main"), "it died of SIGABRT", "2026-01-02, Linux x86_64", "seed 0", MARKUP)
    assert page.url == f"{served}findings/cpu/abort.html"
    page.get_by_role("button", name="Copy the script").click()
    says(page.get_by_role("button").first, "Copied")
    assert page.evaluate("navigator.clipboard.readText()") == "print('abort')\n"
    page.get_by_role("button", name="Copy a bug report").click()
    says(page.get_by_role("button").last, "Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    parts = (
        "alpha 1.0, beta 0.10",
        "```python\nprint('abort')\n```",
        "<https://example.org/dlpack.h>",
    )
    assert [part for part in parts if part not in copied] == []


def test_a_badge_is_offered_as_markdown_only_where_it_has_a_web_address(visit, served):
    assert not visit("frameworks/beta.html").get_by_text("Copy as Markdown").is_visible()
    page = visit("frameworks/beta.html", served, permissions=["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy as Markdown").click()
    says(page.locator("[data-copy-badge]"), "Copied")
    assert page.evaluate("navigator.clipboard.readText()") == (
        f"[![dlconform]({served}badges/beta.svg)]({served}frameworks/beta.html)"
    )


def test_the_same_walk_by_keyboard_without_scripts(visit):
    page = visit("index.html", java_script_enabled=False)
    assert not page.locator("form").is_visible()
    for text, title in ("shared", "alpha 1.0"), ("the summary of abort", "beta: the summary"):
        focused = page.locator("a:focus", has_text=text)
        assert any(page.keyboard.press("Tab") or focused.count() for _ in range(60))
        page.keyboard.press("Enter")
        says(page.locator("h1"), title)


def test_the_picker_reports_what_was_recorded_and_keeps_it_in_the_url(visit):
    page = visit("can-i-pass.html")
    headline, answer = page.locator(".headline"), page.locator("#answer")
    says(headline, "Yes, and the memory is shared", "1.0 → 0.10", "This route has 2 findings")
    page.get_by_label("Read-only").check()
    says(headline, "the consumer can change it")
    page.get_by_label("Dtype").select_option("bool")
    page.get_by_label("Read-only").uncheck()
    says(answer, "No: it is refused", f"BufferError: {MARKUP}", "No other route was seen")
    page.get_by_label("Dtype").select_option("float32")
    page.goto("can-i-pass.html?layout=broadcast")
    says(headline, "Not tested")
    page.get_by_label("Layout").select_option("offset")
    says(headline, "Yes: copied in 1 case, shared in 4 cases")
    page.get_by_label("Layout").select_option("negative-strides")
    page.reload()
    says(headline, "No: the process dies")
    page.get_by_role("link", name="Buffer protocol, buffer → asarray").click()
    says(headline, "Yes, as a copy")


def test_the_picker_offers_the_code_that_was_checked_and_says_on_what(visit, served):
    query = "can-i-pass.html?layout=negative-strides"
    page = visit(query, served, permissions=["clipboard-read", "clipboard-write"])
    answer = page.locator("#answer")
    says(answer, "checked on 2 negative-strides arrays", "It may copy", f"Note: {MARKUP}")
    page.get_by_role("button", name="Copy the code").click()
    says(answer, "Copied")
    assert page.evaluate("navigator.clipboard.readText()") == FIX.code
    page.get_by_label("Dtype").select_option("float64")
    says(answer, "It was not tried on your whole combination")
    page.goto("can-i-pass.html?dtype=bool")
    says(answer, "None was found that works for all of 1 bool array")
    for other in ("layout=compact", "layout=negative-strides&releases=1.0 → 0.9"):
        page.goto(f"can-i-pass.html?{other}")
        says(answer, "What was recorded")
        assert "Code that works" not in answer.inner_text()


def test_the_picker_states_what_an_outcome_depends_on(visit, tmp_path):
    dtypes = result("dtype.pair.values", "a", "b", outcomes={"float32": "shared"})
    build([report({"a": "1", "b": "1"}, layouts("a", "b", BY_ALIGNMENT), dtypes)], tmp_path)
    page = visit("can-i-pass.html", f"{tmp_path.as_uri()}/")
    says(page.locator(".headline"), f"Yes: copied ({ODD}), shared ({ALIGNED})")
    assert "arrays were aligned" not in page.locator("#answer").inner_text()


def test_deep_links_into_the_picker(visit):
    page = visit("pairs/alpha/beta/cpu/dlpack.html")
    page.get_by_role("row", name="1.0 0.9").get_by_role("link").click()
    says(page.locator(".headline"), "Yes, as a copy", "1.0 → 0.9")
    for query, text in {
        "device=cuda-sim": "simulated, not measured on a GPU",
        "releases=7": "Not tested",
        "route=nothing": "Not tested",
        "dtype=constructor": "Not tested",
        "consumer=<b>absent": "No run holds this pair",
    }.items():
        page.goto(f"can-i-pass.html?{query}")
        says(page.locator(".headline"), text)
    page.goto("can-i-pass.html?protocol=buffer&device=cuda-sim&layout=empty")
    page.get_by_role("link", name="DLPack on CUDA (simulated)").click()
    says(page.locator(".headline"), "1.0 (relinked) → 0.10", "Not tested")


def test_the_matrix_filters_live_in_the_url_and_outlast_a_switch_of_protocol(visit):
    page = visit("matrix/cpu/dlpack.html?array=negative-strides")
    cells = page.locator(".matrix td:visible b")
    assert cells.all_inner_texts() == ["not run", "crashed", "not tested", "not run"]
    page.get_by_label("Frameworks").fill("beta")
    assert cells.all_inner_texts() == ["not run"]
    assert page.url.endswith("?array=negative-strides&q=beta")
    page.get_by_label("Frameworks").fill("")
    page.get_by_role("link", name="Buffer protocol").click()
    says(page.locator("nav[aria-label=Protocol] [aria-current]"), "Buffer")
    assert page.url.endswith("buffer.html?array=negative-strides")
    page.get_by_label("Array").select_option("float32")
    assert cells.all_inner_texts() == ["copied"]


def test_twenty_frameworks_fit_a_desktop_and_get_full_cells_once_filtered(visit, tmp_path):
    names = [f"library-{letter}" for letter in "abcdefghijklmnopqrst"]
    cells = [layouts(name, name, "refused", finding(name, name)) for name in names]
    build([report(dict.fromkeys(names, "1.0"), *cells)], tmp_path)
    page = visit("index.html", f"{tmp_path.as_uri()}/", viewport=DESKTOP)
    assert page.locator(".matrix").bounding_box()["width"] < DESKTOP["width"]
    flag = page.get_by_role("link", name="refused wrong data").first.locator(".flag")
    narrow = flag.bounding_box()["width"]
    page.get_by_label("Frameworks").fill("library-a library-b")
    assert flag.bounding_box()["width"] > 2 * narrow


def test_findings_are_found_by_state_and_by_id(visit):
    page = visit("findings.html?state=gone&owner=beta")
    rows = page.locator("tbody tr:visible")
    says(rows, "the summary of misread", "Gone in beta 0.10")
    page.get_by_label("State").select_option("")
    assert rows.count() == 4
    page.get_by_label("Search").fill("EFFECT")
    says(rows, "the summary of misread")
    assert page.url.endswith("?q=EFFECT&owner=beta")


@pytest.mark.parametrize(
    ("viewport", "scheme", "audited"),
    [(DESKTOP, "light", EVERY_KIND), (PHONE, "dark", EVERY_KIND[1:5] + EVERY_KIND[-3:-1])],
    ids=["desktop", "phone"],
)
def test_every_kind_of_page_is_accessible_and_fits_the_screen(visit, viewport, scheme, audited):
    page = visit(EVERY_KIND[-1], viewport=viewport, color_scheme=scheme)
    from axe_playwright_python.sync_playwright import Axe

    found = []
    for path in EVERY_KIND:
        page.goto(path)
        if path.startswith("can-i-pass"):
            page.locator(".headline").wait_for()
        if page.evaluate("document.documentElement.scrollWidth") > viewport["width"]:
            found.append((path, "too wide"))
        if path in audited:
            # Its preloading fetches the style sheet again, which the site's own policy forbids.
            audit = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
            found += [(path, v["id"], v["nodes"][0]["html"]) for v in audit.response["violations"]]
    assert found == []


# The published reports


PINNED = "releases=2.4.6 → 2.13.0%2Bcpu"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    build([recorded(name) for name in RECORDINGS], folder := tmp_path_factory.mktemp("public"))
    return f"{folder.as_uri()}/"


def test_every_answer_of_the_picker_is_borne_out_by_the_reports(visit, published):
    page = visit("can-i-pass.html", published)
    says(page.locator(".headline"), "numpy → torch")
    questions, answers = page.evaluate(EVERY_ANSWER)
    assert len(questions) > 400 and len(answers) > 400
    assert unfounded(questions, answers, map(recorded, RECORDINGS))[:5] == []


def test_the_picker_infers_no_yes(visit, published):
    page = visit("about.html", published)
    for query, text in {
        "layout=negative-strides&read-only=yes": "No: it is refused",
        "dtype=bfloat16&read-only=yes": "Not tested",
        "dtype=int8&layout=permuted": "Not tested in this combination",
        f"layout=mixed&{PINNED}": "with negative-strides, the process dies",
        f"layout=negative-strides&{PINNED}": "It fares otherwise with other releases",
        "producer=cupy&device=cuda-sim&protocol=cuda-array-interface": "Not always",
    }.items():
        producer = "" if "producer" in query else "producer=numpy&"
        page.goto(f"can-i-pass.html?{producer}consumer=torch&{query}")
        says(page.locator(".headline"), text)
    page.goto("can-i-pass.html?producer=numpy&consumer=torch&route=__dlpack__ > asarray")
    says(page.locator("#answer"), "These rules ran only on other routes", "ownership.pair.no-leak")


@pytest.mark.parametrize(("width", "height", "cells"), [(1366, 768, 34), (360, 740, 4)])
def test_the_first_screen_has_the_best_known_libraries(visit, published, width, height, cells):
    page = visit("index.html", published, viewport={"width": width, "height": height})
    names = page.locator(".matrix tbody th a").all_inner_texts()
    assert names == ["NumPy", "PyTorch", "JAX", "TensorFlow", "DALI", "PyTorch", "JAX", "CuPy"]
    says(page.locator(".matrix thead").first, "2.5.5", "2.16.0")
    boxes = page.locator(".matrix td").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect())"
    )
    assert sum(box["right"] <= width and box["bottom"] <= height for box in boxes) >= cells
    says(page.get_by_role("link", name="cupy to torch"), "simulated")
    says(page.get_by_role("link", name="torch to numpy"), "bad export", "13 rules")


def test_the_chosen_array_and_releases_travel_from_a_cell_to_the_picker(visit, published):
    page = visit("matrix/cpu/dlpack.html?array=negative-strides", published)
    page.get_by_role("link", name="numpy to torch: crashed").click()
    says(page.locator("h1"), "2.4.6", "2.13.0")
    page.get_by_role("link", name="Ask about one array").click()
    says(page.locator(".headline"), "No: the process dies", "2.13.0")
    page.get_by_label("Protocol").select_option("buffer")
    says(page.locator(".headline"), "2.13.0")


def test_variants_are_folded_and_a_library_of_another_device_is_pointed_to(visit, published):
    page = visit("matrix/cpu/dlpack.html", published)
    variant = page.locator("tbody th", has_text="dali-dynamic")
    assert not variant.first.is_visible()
    page.get_by_label("Variants").check()
    assert variant.first.is_visible()
    page.get_by_label("Frameworks").fill("cupy")
    assert page.locator("[data-elsewhere]:visible").all_inner_texts() == ["See the page of cupy."]


def test_search_knows_ordinary_names_routes_signals_and_pair_rules(visit, published):
    page = visit("findings.html", published)
    for words in ("PyTorch SIGABRT from_dlpack", "layout.pair.values torch negative-strides"):
        page.get_by_label("Search").fill(words)
        says(page.locator("tbody tr:visible").first, "torch: the process dies")
    page.goto("rules.html?q=layout.pair.values")
    says(page.locator("tbody tr:visible"), "tensorflow: crash")


def test_a_frameworks_page_opens_on_its_newest_release(visit, published):
    page = visit("frameworks/torch.html", published)
    assert "negative-strides" not in page.get_by_label("Findings", exact=True).inner_text()
    says(page.get_by_label("Findings of earlier releases"), "layout.import.negative-strides")
    page.goto("frameworks/jax.html")
    says(page.get_by_label("Findings", exact=True), "Gone from from_dlpack in jax 0.10.2")


@pytest.mark.parametrize("width", [360, 1200, 1366, 1920])
def test_the_column_headings_stay_in_sight_down_to_the_last_row(visit, published, width):
    page = visit("matrix/cpu/dlpack.html", published, viewport={"width": width, "height": 600})
    page.locator(".matrix tbody tr:visible").last.evaluate("row => row.scrollIntoView(false)")
    heading = page.locator(".matrix thead th").nth(1).bounding_box()
    assert -heading["height"] / 2 < heading["y"] < 600


@pytest.mark.parametrize("width", [360, 1440])
def test_no_table_of_all_the_libraries_widens_its_page(visit, published, width):
    page = visit("about.html", published, viewport={"width": width, "height": 900})
    for path in (
        "matrix/cpu/dlpack.html?variants=yes",
        "rules/layout.pair.values.html",
        "rules.html",
    ):
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator(".scroll").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_a_cell_of_the_front_page_is_a_few_tabs_away(visit, published):
    page = visit("index.html", published)
    focused = page.get_by_role("link", name="torch to jax").first.and_(page.locator(":focus"))
    assert any(page.keyboard.press("Tab") or focused.count() for _ in range(30))


def test_every_array_that_is_offered_has_an_outcome_somewhere(visit, published):
    results = (result for name in RECORDINGS for result in recorded(name).results)
    known = {kind for result in results for kind in result.outcomes}
    for path, choices in {
        "matrix/cpu/dlpack.html": "optgroup option",
        "can-i-pass.html": "[name=layout] option, [name=dtype] option",
    }.items():
        page = visit(path, published)
        offered = set(page.locator(choices).evaluate_all("all => all.map(e => e.value)"))
        assert {"float32", "permuted"} <= offered <= known


def test_a_rules_page_puts_the_fault_beside_a_fail_and_no_refusal(visit, published):
    page = visit("rules/layout.import.byte-offset.html", published)
    rows = page.locator(".verdicts tbody tr", has=page.locator(".mark.fail")).all_inner_texts()
    assert {"dali", "warp"} <= {row.split()[0] for row in rows}
    assert [row for row in rows if "wrong" not in row or "Error" in row] == []


def test_a_pairs_page_says_once_how_it_was_recorded_and_in_plain_words(visit, published):
    for pair in "numpy/torch", "torch/numpy", "torch/tvm":
        page = visit(f"pairs/{pair}/cpu/dlpack.html", published)
        text = page.locator("main").text_content()
        lines = [
            line.strip() for line in text.splitlines() if line.strip().startswith("Recorded 2")
        ]
        assert len(lines) == len(set(lines)) > 0
        assert "Beware of" not in text and "(True, False)" not in text


def test_cells_that_look_alike_ran_the_same_rules(visit, published):
    page = visit("matrix/cpu/dlpack.html", published)
    cells = (page.get_by_role("link", name=f"torch to {name}:") for name in ("dali", "tvm"))
    assert len({cell.locator("small").text_content() for cell in cells}) == 1

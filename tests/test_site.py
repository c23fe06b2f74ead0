"""The manual's site in headless Chromium, from disk and from a server."""

import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

import pytest

ROOT = Path(__file__).parent.parent
# In place of the search index, which every page would otherwise take seconds to load.
EMPTY_INDEX = "var __index = {config: {lang: [], separator: `-`, pipeline: [], fields: {}}, docs: []}"

# For each table, where it ends once it has been scrolled as far as `distance`, less where its column ends.
OVERHANGS = """(tables, distance) => tables.map((table) => {
    const frame = table.closest(".md-typeset__scrollwrap");
    for (const each of [frame, table]) each.scrollLeft = distance;
    const end = Math.min(frame.getBoundingClientRect().right, innerWidth);
    return table.rows[0].getBoundingClientRect().right - end;
})"""


@pytest.fixture(scope="module")
def site(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    build = "mkdocs", "build", "--no-strict", "--site-dir", folder  # `make docs` checks the links.
    subprocess.run([sys.executable, "-m", *build], cwd=ROOT, check=True)
    return folder


@pytest.fixture(scope="module")
def addresses(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        Thread(target=server.serve_forever).start()
        yield {"disk": site.as_uri(), "server": f"http://127.0.0.1:{server.server_port}"}
        server.shutdown()


@pytest.fixture
def page(browser, addresses):
    """A page that must raise no error, and ask no other site for anything. Such a request is never sent."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.route(
        lambda url: not url.startswith(tuple(addresses.values())),
        lambda route: (faults.append(route.request.url), route.abort()),
    )
    yield page
    page.close()
    assert not faults


@pytest.mark.parametrize("source", ["disk", "server"])
def test_the_search_stays_in_sight_and_finds_what_is_typed(page, addresses, source):
    page.goto(f"{addresses[source]}/formats.html")
    page.evaluate("scrollTo(0, 2000)")
    box = page.get_by_role("textbox", name="Search")
    assert 0 <= box.bounding_box()["y"] < 100 < page.evaluate("scrollY")
    for query, link in (
        ("privgym.audit", "[href$='#privgym.audit']"),
        ("lognorm:0.5", "[href*='real-searches.html']"),
        ("privgym.agents.ExactAdversary", "[href$='#privgym.agents.ExactAdversary']"),
        ("sales.csv:price", "[href$='#priors']"),
        ("--retry-failed", "[href*='benchmark.html']"),
    ):
        box.fill("")
        box.click()
        page.keyboard.insert_text(query)
        page.keyboard.press("End")  # The theme searches when a key comes up.
        page.wait_for_selector(f".md-search-result__link{link}")


def test_every_table_fits_a_laptop_and_can_be_scrolled_on_a_phone(page, site):
    files = [file for file in site.glob("*.html") if "<table>" in file.read_text("utf-8")]
    assert len(files) > 10
    page.route("**/search_index.js", lambda route: route.fulfill(body=EMPTY_INDEX))
    for file in files:
        page.goto(file.as_uri())
        page.wait_for_selector(".md-typeset__scrollwrap")
        for width, distance in ((1280, 0), (390, 10_000)):
            page.set_viewport_size({"width": width, "height": 800})
            page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")  # The menu slides.
            overhangs = page.locator("article table:not([class])").evaluate_all(OVERHANGS, distance)
            assert max(overhangs) <= 1, (file.name, width)

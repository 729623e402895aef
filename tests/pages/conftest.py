import shutil
from pathlib import Path

import pytest

_FLAGS = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync"),
)


@pytest.fixture(scope="package")
def browser():
    """Playwright runs an event loop in this thread, so it must stop before other folders' tests."""
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver, driver.chromium.launch(executable_path=chromium, args=_FLAGS) as made:
        yield made


@pytest.fixture(scope="package")
def tab(browser):
    return browser.new_context(permissions=["clipboard-read", "clipboard-write"]).new_page()


@pytest.fixture
def visit(ctx, tab):
    """Runs a command with --html, and opens its page. A script error or any other request fails the test.

    A page with charts takes seconds to load. So if the last test ran the same command, its page is only reset.
    """
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda message: message.type == "error" and faults.append(message.text),
        "request": lambda request: request.is_navigation_request() or faults.append(request.url),
    }

    def visit(*arguments, stdin=b"", width=700, scheme="light"):
        given = (arguments, stdin, width, scheme)
        if getattr(tab, "given", None) == given:
            tab.evaluate("location.hash = ''")
            return settled(tab)
        tab.given = None
        path = Path("page.html").resolve()
        tab.finished = ctx(*arguments, "--html", path, stdin=stdin)
        assert tab.finished.status == 0, tab.finished.err
        tab.set_viewport_size({"width": width, "height": 500})
        tab.emulate_media(color_scheme=scheme)
        tab.goto(path.as_uri())
        tab.given = given
        return settled(tab)

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield visit
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


def settled(page):
    """The page, once it shows what its address says."""
    if page.locator(".chart").count():
        page.wait_for_selector(f"body[data-shown='{page.evaluate('location.hash')}']", state="attached")
    return page


def rows(page, selector):
    """The table there, with each row as its cells by heading."""
    script = "table => [...table.rows].map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    headings, *lines = page.locator(f"{selector} table").evaluate(script)
    return [dict(zip(headings, line, strict=True)) for line in lines]


def traces(page, chart):
    return page.evaluate("id => document.getElementById(id).data", chart)


_CUT_OFF = """() => {
    const inside = (inner, outer) => inner.left >= outer.left - 1 && inner.right <= outer.right + 1;
    const cells = [...document.querySelectorAll("td, th, .tile")].filter((cell) => cell.checkVisibility());
    const hidden = cells.filter((cell) => {
        const box = (cell.closest(".scroll") ?? document.body).getBoundingClientRect();
        return cell.scrollWidth > cell.clientWidth + 1 || !inside(cell.getBoundingClientRect(), box);
    });
    return [document.documentElement.scrollWidth, hidden.map((cell) => cell.textContent)];
}"""


def assert_fits_phones(page):
    """At a phone's width, every cell can be read whole without scrolling sideways."""
    usual = page.viewport_size
    for width in (360, 412):
        page.set_viewport_size({"width": width, "height": 700})
        page.wait_for_function(f"() => document.documentElement.scrollWidth <= {width}")  # charts resize late
        page.evaluate("new Promise(requestAnimationFrame)")
        assert page.evaluate(_CUT_OFF) == [width, []]
    page.set_viewport_size(usual)

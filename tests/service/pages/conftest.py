import pytest
from playwright.sync_api import expect, sync_playwright

from tests.servers import find_program

CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
TIMEOUT_MS = 60_000
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        executable_path = find_program("chromium")
        yield playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, live_server):
    """A page that must raise no JavaScript error, and must request nothing from another host.

    The server has two ensembles: `tiny`, which is its default, and `starter`.
    """
    page_errors = []
    requested_hosts = set()
    with browser.new_context(base_url=live_server.url) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", lambda error: page_errors.append(error))
        page.on("request", lambda request: requested_hosts.add(request.url.split("/")[2]))
        page.on("dialog", lambda dialog: dialog.accept())
        # Each report's plots take seconds to draw. A test requests those that it examines.
        page.route("**/plots/*measure=*", lambda route: route.abort())
        yield page
    assert not page_errors
    assert requested_hosts == {live_server.url.split("/")[2]}

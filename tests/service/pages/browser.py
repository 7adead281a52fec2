"""What the tests of the pages do in the browser."""

import re

from playwright.sync_api import expect

from tests.paths import ROOT
from tests.servers import wait_until

CASES = ROOT / "tests/data/pages"
PHONE_VIEWPORT = {"width": 390, "height": 800}


def wait_for_update(page):
    expect(page.locator("[aria-busy=true]")).to_have_count(0)


def upload_file(page, name, content=None):
    """Choose a file with `content`, or else the file `name` of CASES."""
    buffer = content.encode() if content else (CASES / name).read_bytes()
    page.set_input_files("#file", {"name": name, "mimeType": "text/plain", "buffer": buffer})
    expect(page.locator("#file-name")).to_have_text(name)
    wait_for_update(page)


def get_control(page, label):
    """Return the control with the accessible name `label`, and expand its panel."""
    control = page.get_by_label(label, exact=True)

    def expand_panel():
        """A fragment that arrives meanwhile replaces the element that was found."""
        control.evaluate("control => control.closest('details')?.setAttribute('open', '')")
        return control.evaluate(
            "control => control.isConnected && control.closest('details')?.open !== false"
        )

    wait_until(expand_panel)
    return control


def select_value(page, label, value):
    get_control(page, label).select_option(value)
    wait_for_update(page)


def select_ensembles(page, *names):
    """Uncheck every ensemble before checking `names`, as a user may."""
    for checkbox in page.locator("[name=ensemble]").all():
        checkbox.uncheck()
    for name in names:
        page.get_by_role("checkbox", name=name).check()
        wait_for_update(page)


def submit_job(page):
    """Click Score once, and return the job as the API describes it."""
    page.get_by_role("button", name="Score the stimuli").click()
    page.wait_for_url(re.compile("/jobs/"))
    job_id = page.url.split("/")[4]
    return page.request.get(f"/api/v1/jobs/{job_id}").json()


def assert_has_options(job, **expected):
    options = {name: job["provenance"]["options"][name] for name in expected}
    assert options == expected, options


def assert_has_no_option_syntax(page):
    mentions = re.findall(r"\w+=\S*|\ba[+,]b\b", page.locator("main").text_content())
    assert not mentions, mentions


def assert_fits_viewport(page, selector="main a, main button, main select"):
    """Assert that neither the page nor an element of `selector` needs horizontal scrolling."""
    width = page.viewport_size["width"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    right_edges = page.locator(selector).evaluate_all(
        "elements => elements.map(element => element.getBoundingClientRect().right)"
    )
    assert 0 < max(right_edges) <= width

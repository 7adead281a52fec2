"""The Revise tab, in a browser."""

import re

from playwright.sync_api import expect

from stimlab import Client
from tests.service.pages.browser import PHONE_VIEWPORT, assert_fits_viewport, select_value

TEMPLATE = (
    "item;context;usual;<i>odd\r\n"
    "1;She locked the door with a;key.;{}.\r\n"
    "2;The children played in the;garden.;{}!\r\n"
)


def type_word(page, word):
    page.get_by_label("Or type a word").fill(word)
    page.get_by_role("button", name="Use this word").click()


def test_from_suggestions_to_the_comparison(page, live_server, tmp_path):
    path = tmp_path / "items.csv"
    path.write_bytes(TEMPLATE.format("spoon", "Ocean").encode())
    with Client(live_server.start_worker()) as client:
        job = client.submit(path, text="context+usual,context+<i>odd", ensemble="starter").wait()
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto(f"/jobs/{job.id}/stimuli")
    page.get_by_role("link", name="Suggest replacements").first.click()
    changes = page.locator("#changes")

    suggestion = page.locator("[data-word]").first
    suggestion.click()
    word = suggestion.text_content()
    expect(suggestion).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#suggestions")).to_contain_text("suggestions for you to review")
    expect(changes).to_contain_text(f"with a spoon {word}.")
    assert_fits_viewport(page)

    select_value(page, "Item", "2")
    expect(page.locator("#suggestions")).to_contain_text("For Ocean")
    expect(changes).to_contain_text("1 change")
    type_word(page, "=street")
    expect(page.locator("#failure")).to_contain_text("as a formula")
    type_word(page, "road")
    page.get_by_role("button", name="Undo row 2 (<i>odd)").click()
    expect(changes).to_contain_text("1 change")
    type_word(page, "street")
    expect(changes).to_contain_text("2 changes")

    page.reload()
    expect(page.get_by_role("heading", name="Item 2")).to_be_visible()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the revised file").click()
    assert download.value.suggested_filename == "items.csv"
    assert download.value.path().read_bytes() == TEMPLATE.format(word, "Street").encode()

    page.get_by_role("button", name="Run again and compare").click()
    page.wait_for_url(re.compile(rf"/comparison\?old={job.id}"))
    expect(page.locator("#result")).to_contain_text("Stimuli: 2 changed.")

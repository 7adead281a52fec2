"""Setting a job up, in headless Chromium."""

import os

from playwright.sync_api import expect

from stimlab.service.options import JobOptions
from tests.service.pages.browser import (
    PHONE_VIEWPORT,
    assert_fits_viewport,
    assert_has_no_option_syntax,
    assert_has_options,
    get_control,
    select_ensembles,
    select_value,
    submit_job,
    upload_file,
    wait_for_update,
)

WIDE_FILE = """\
good,bad,good_at,bad_at
The old man is here.,The man are here.,4,3
It really is a game.,It are a game.,3,2
"""
TEXT = "Text to score"


def choose_both_versions(page):
    select_value(page, TEXT, "good")
    select_value(page, f"{TEXT}, Add a version…", "bad")
    expect(page.locator("[data-ready]")).to_contain_text("4 stimuli")


def test_every_option_has_a_field_and_one_click_submits_typed_values(page):
    page.goto("/")
    page.fill("#pasted", "The man saw the *game*.")
    wait_for_update(page)
    names = page.locator("[data-option]").evaluate_all("all => all.map(x => x.dataset.option)")
    assert sorted(names) == sorted(JobOptions.model_fields)
    assert_has_no_option_syntax(page)
    expect(page.locator("#model-input")).to_contain_text("the man saw the game .")

    select_ensembles(page)
    page.get_by_role("button", name="Score the stimuli").click()
    expect(page.locator("#failure")).to_contain_text("at least one ensemble")
    select_ensembles(page, "starter")
    select_value(page, "Similarity", "cosine")
    get_control(page, "Continuations to list").fill("700")
    page.get_by_role("button", name="Score the stimuli").click()
    expect(page.locator("#outcome .error")).to_contain_text("Continuations to list: 700 is not")
    get_control(page, "Continuations to list").fill("7")
    get_control(page, "Layer").fill("all")
    job = submit_job(page)
    assert_has_options(job, ensemble="starter", similarity="cosine", top_k=7, layer="all")


def test_remedy_button_applies_its_options_and_each_version_has_its_target(page):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto("/")
    upload_file(page, "wide_twotargets.xlsx")
    assert_has_no_option_syntax(page)
    page.get_by_role("button", name="Expected vs. Unexpected").click()
    select_value(page, "Target column, Expected", "Expected word")
    select_value(page, "Target column, Unexpected", "Unexpected word")
    targets = ["butter", "socks", "tea", "sand"]
    expect(page.locator(".stimuli .target")).to_contain_text(targets)
    assert_fits_viewport(page)
    job = submit_job(page)
    assert_has_options(job, text="Expected,Unexpected", target="Expected word,Unexpected word")


def test_position_of_one_version_is_not_applied_to_the_other(page):
    page.goto("/")
    upload_file(page, "wide.csv", WIDE_FILE)
    choose_both_versions(page)
    select_value(page, "Target position column, bad", "bad_at")
    expect(page.locator("#outcome .error")).to_contain_text('empty for the version "good"')
    page.get_by_role("button", name="Score the stimuli").click()
    expect(page.locator("#submit")).to_be_enabled()
    assert page.request.get("/api/v1/jobs").json()["jobs"] == []
    select_value(page, "Target position column, good", "good_at")
    expect(page.locator(".stimuli .target")).to_have_text(["is", "are", "is", "are"])


def test_menus_group_words_by_several_columns_or_as_one_text(page):
    page.goto("/")
    for name, values, expected in [
        ("rt_cond.csv", ["item", "condition"], "12 stimuli"),
        ("rt_subj.csv", ["subject", "item"], "6 stimuli"),
        ("rt_one.csv", ["all"], "1 stimulus"),
    ]:
        upload_file(page, name)
        for value in values:
            menu = page.locator("#option-group select").last
            menu.evaluate("menu => menu.closest('details').open = true")
            menu.select_option(value)
            wait_for_update(page)
        expect(page.locator("[data-ready]")).to_contain_text(expected)
        page.locator("#choices button").click()


def test_each_sheet_keeps_its_columns_and_shows_no_stale_error(page):
    page.goto("/")
    upload_file(page, "sheets.xlsx")
    page.get_by_role("button", name="Sheet: Exp1").click()
    page.get_by_role("button", name="Minimal vs. Substantial").click()
    select_value(page, "Target column, Minimal", "Target")
    page.get_by_role("button", name="Target column: Target", exact=True).click()
    expect(page.locator(".stimuli .target")).to_contain_text(["mango", "mango", "ball", "ball"])
    select_value(page, "Sheet", "Fillers")
    expect(page.locator("[data-ready]")).to_contain_text("6 stimuli")
    select_value(page, "Sheet", "Exp1")
    expect(page.locator("[data-ready]")).to_contain_text("12 stimuli")
    select_value(page, "Sheet", "Fillers")
    assert_has_options(submit_job(page), sheet="Fillers", text="", target="")


def test_choices_survive_every_accident(page, live_server, tmp_path):
    def assert_choices_are_kept():
        wait_for_update(page)
        expect(page.locator("[data-ready]")).to_contain_text("good, bad")
        expect(page.locator("#failure")).to_be_hidden()

    page.goto("/")
    upload_file(page, "wide.csv", WIDE_FILE)
    choose_both_versions(page)

    select_value(page, "Delimiter", "tab")
    expect(page.locator("#outcome .error")).to_be_visible()
    select_value(page, "Delimiter", "")
    assert_choices_are_kept()

    page.locator("#pasted").press("x")
    expect(page.locator("[data-ready]")).to_contain_text("1 stimulus")
    page.get_by_role("button", name="Use this file instead").click()
    assert_choices_are_kept()
    page.locator("#pasted").press("Backspace")
    assert_choices_are_kept()

    page.route("**/check", lambda route: route.abort(), times=1)
    select_ensembles(page)
    page.get_by_role("checkbox", name="starter").check()
    expect(page.locator("#failure")).to_contain_text("cannot be reached")
    page.get_by_role("button", name="Try again").click()
    assert_choices_are_kept()

    path = tmp_path / "corrected.csv"
    path.write_text(WIDE_FILE)
    page.set_input_files("#file", path)
    expect(page.locator("#check-status")).to_contain_text("4 stimuli from corrected.csv")
    path.write_text(f"{WIDE_FILE}He is old.,He are old.,2,2\n")
    os.utime(path, (0, path.stat().st_mtime + 10))
    page.get_by_role("button", name="Score the stimuli").click()
    expect(page.locator("#failure")).to_contain_text("corrected.csv has changed")
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Choose the file").click()
    chooser.value.set_files(path)
    expect(page.locator("[data-ready]")).to_contain_text("6 stimuli")

    assert_has_options(submit_job(page), text="good,bad", ensemble="starter")
    page.go_back()
    assert_choices_are_kept()
    expect(page.get_by_role("checkbox", name="starter")).to_be_checked()


def test_change_and_run_again_starts_from_the_file_options_and_design(page, live_server):
    live_server.start_worker()
    page.goto("/")
    upload_file(page, "wide.csv", WIDE_FILE)
    choose_both_versions(page)
    first_job = submit_job(page)
    select_value(page, "Correlate with", "good_at")

    page.get_by_role("link", name="Change and run again").click()
    expect(page.locator("#check-status")).to_contain_text("4 stimuli from wide.csv")
    expect(page.locator("#choices button")).to_have_count(1)
    page.get_by_role("checkbox", name="starter").check()
    second_job = submit_job(page)
    assert second_job["id"] != first_job["id"]
    assert_has_options(second_job, text="good,bad", ensemble="tiny,starter")
    expect(page.locator("#choices")).to_contain_text("Correlate with: good_at")

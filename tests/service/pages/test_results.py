"""Reading the results, in headless Chromium."""

import zipfile

import pandas as pd
import pytest
from playwright.sync_api import expect

from stimlab.models.importers.elmo import import_elmo
from stimlab.service.report import html
from tests.service.pages.browser import (
    PHONE_VIEWPORT,
    assert_fits_viewport,
    assert_has_no_option_syntax,
    get_control,
    select_ensembles,
    select_value,
    submit_job,
    upload_file,
    wait_for_update,
)

MARKUP = "<img/src=x/onerror=window.broken=1>"
NOUNS = ["day", "time", "house", "world", "night", "way"]
# Item 4 has a word that the ensemble does not know.
PAIRS_FILE = "item,condition,sentence,rating\n" + "".join(
    f"{item},{condition},The man saw the *{word}* again.,{item * len(word) % 5}\n"
    for item, noun in enumerate(NOUNS, 1)
    for condition, word in [("noun", "zyzzyva" if item == 4 else noun), ("other", "of")]
)


def open_tab(page, name):
    page.get_by_role("navigation", name="This job").get_by_role("link", name=name).click()


def download_file(page, link_name):
    with page.expect_download() as download:
        page.get_by_role("link", name=link_name, exact=True).click()
    return download.value.path()


def assert_markup_is_escaped(page):
    expect(page.locator("main")).to_contain_text(MARKUP)
    assert page.locator("img[src^=x], main script:not([src])").count() == 0


def test_every_page_escapes_user_markup(page, live_server):
    rows = [f"The man saw the,{pair}" for pair in ("a,b", "c,d", "e,f", "g,h")]
    content = "\n".join(
        [f"start,{MARKUP},other", f"It is <script>1</script> {MARKUP},old,new", *rows]
    )
    page.goto("/")
    upload_file(page, "<i>.csv", content)
    page.locator("#marks").evaluate("menu => menu.closest('details').open = true")
    page.select_option("#marks", "none")
    wait_for_update(page)
    select_value(page, "Text to score", "start")
    select_value(page, "Text to score, Join…", MARKUP)
    select_value(page, "Text to score, Add a version…", "other")
    expect(page.locator("[data-ready]")).to_contain_text("10 stimuli")
    assert_markup_is_escaped(page)

    submit_job(page)
    expect(page.locator("#progress")).to_contain_text("No worker is running")
    live_server.start_worker()
    expect(page.locator(".summary")).to_be_visible()
    assert_markup_is_escaped(page)
    open_tab(page, "Stimuli")
    expect(page.locator(".stimuli li")).to_have_count(10)
    assert_markup_is_escaped(page)
    open_tab(page, "Downloads")
    table = pd.read_csv(download_file(page, "Stimuli, averaged as CSV"))
    assert table.condition.tolist() == [MARKUP, "other"] * 5
    page.get_by_role("link", name="Your jobs").click()
    expect(page.locator(".rows")).to_contain_text("<i>.csv")


def test_design_is_saved_for_every_tab_plot_and_download(page, live_server, monkeypatch):
    live_server.start_worker()
    page.goto("/")
    upload_file(page, "two.csv")
    job = submit_job(page)
    expect(page.locator(".summary")).to_contain_text("comma")
    assert_has_no_option_syntax(page)

    select_value(page, "Columns that give the conditions, column 2", "")
    expect(page.locator("#findings .error")).to_be_visible()
    assert_has_no_option_syntax(page)
    page.get_by_role("button", name="item + comma").click()
    select_value(page, "Correlate with", "cloze")
    expect(page.locator(".summary")).to_contain_text("cloze")
    plot = page.request.get(page.locator("figure img").first.get_attribute("src")).text()
    assert ">intransitive<" in plot
    select_value(page, "Region", "after")
    with page.expect_download() as download:
        page.get_by_role("button", name="Each item's effect as SVG").click()
    assert "after" in download.value.path().read_text()

    open_tab(page, "Stimuli")
    expect(page.locator("#condition option")).to_have_text(["All", "transitive", "intransitive"])
    open_tab(page, "Downloads")
    monkeypatch.setattr(html, "draw_plot", lambda *_, **__: b"")  # the report's tests draw them
    assert "cloze" in download_file(page, "HTML").read_text()
    report = page.request.get(f"/api/v1/jobs/{job['id']}/report").json()
    assert (report["factors"], report["item"]) == (["verb"], ["item", "comma"])

    page.get_by_text("Another table").click()
    page.select_option("#level", "word")
    page.select_option("#model", "model-1")
    wait_for_update(page)
    table = pd.read_csv(download_file(page, "This table as CSV"))
    assert set(table.model) == {"model-1"}
    assert table.word[0] == "While"

    open_tab(page, "Report")
    expect(page.locator(".summary")).to_contain_text("cloze")
    page.get_by_role("button", name="Remove all").click()
    wait_for_update(page)
    page.reload()
    expect(page.locator(".summary")).to_contain_text("comma")
    expect(page.locator("#choices")).to_be_hidden()


def test_flag_links_to_its_item_and_items_are_searched_filtered_and_sorted(page, live_server):
    live_server.start_worker()
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto("/")
    upload_file(page, "pairs.csv", PAIRS_FILE)
    job = submit_job(page)
    expect(page.locator(".summary")).to_be_visible()
    assert_fits_viewport(page, ".measure[open] > .scroll td")

    page.locator("#findings a[href$='item=4']").first.click()
    item_names = page.locator(".item h2")
    expect(item_names).to_have_text(["Item 4"])
    expect(page.locator(".item .labels b")).to_have_text(["noun", "other"])
    expect(page.locator(".item .warnings")).to_contain_text("Unknown: zyzzyva")
    page.get_by_role("link", name="Show all").click()
    expect(item_names).to_have_count(6)
    assert_fits_viewport(page)

    url = f"{live_server.url}/api/v1/jobs/{job['id']}/results.csv?level=region&average=true"
    regions = pd.read_csv(url).query("region == 'target'")
    means = regions.pivot(index="item", columns="condition", values="bare_surprisal")
    effects = (means.noun - means.other).sort_values(ascending=False)
    select_value(page, "Sort by effect", "descending")
    expect(item_names).to_have_text([f"Item {item}" for item in effects.index])
    shown_effects = page.locator(".effect b").all_text_contents()
    assert [float(text.replace("−", "-")) for text in shown_effects] == pytest.approx(
        effects.dropna().tolist(), abs=0.0051
    )

    select_value(page, "Flags", "unknown_words")
    expect(item_names).to_have_text(["Item 4"])
    select_value(page, "Flags", "")
    select_value(page, "Condition", "noun")
    get_control(page, "Search").fill("The TIME")
    expect(page.locator(".item .target")).to_contain_text(["time"])
    expect(page.locator(".stimuli li")).to_have_count(1)
    page.reload()
    expect(item_names).to_have_text(["Item 2"])


def test_pasted_sentences_open_on_their_words_and_can_be_edited(page, live_server):
    live_server.start_worker()
    page.goto("/")
    text = "The man saw the game.\nIt is old."
    page.fill("#pasted", text)
    submit_job(page)
    expect(page.locator(".word[style]")).to_have_count(8)
    page.get_by_role("link", name="Change and run again").click()
    expect(page.locator("#pasted")).to_have_value(text)


def test_job_without_surprisal_has_only_a_report_and_downloads(
    page, live_server, ensembles, tmp_path
):
    pytest.importorskip("tests.tiny_elmo").save_model(tmp_path)
    import_elmo(ensembles, "elmo", [tmp_path / "weights.hdf5"], tmp_path / "options.json")
    live_server.callback(ensembles.remove, "elmo")
    live_server.start_worker()
    page.goto("/")
    upload_file(page, "a.csv", "sentence,baseline\nThe man saw the *game*.,game")
    select_ensembles(page, "elmo")
    submit_job(page)
    expect(page.locator(".summary")).to_be_attached()
    expect(page.locator(".tabs a")).to_have_text(["Report", "Downloads"])
    open_tab(page, "Downloads")
    assert "similarity" in pd.read_csv(download_file(page, "Words as CSV"))
    with zipfile.ZipFile(download_file(page, "The bundle as ZIP")) as bundle:
        assert any(name.endswith("a.csv") for name in bundle.namelist())


def test_each_of_several_ensembles_has_its_own_values(page, live_server):
    live_server.start_worker()
    page.goto("/")
    upload_file(page, "pairs.csv", PAIRS_FILE)
    select_ensembles(page, "tiny", "starter")
    job = submit_job(page)
    expect(page.locator(".summary")).to_contain_text("starter")
    forest_plot_url = page.locator("img[src*='/ensembles.svg']").first.get_attribute("src")
    assert "starter" in page.request.get(forest_plot_url).text()
    means_images = page.locator("img[src*='/means.svg'][src*='measure=bare_surprisal']")
    means_plots = {
        page.request.get(plot.get_attribute("src")).text() for plot in means_images.all()
    }
    assert len(means_plots) == 2
    select_value(page, "Responses to predict", "rating")
    expect(page.locator(".summary")).to_contain_text("rating")
    assert_has_no_option_syntax(page)

    url = f"{live_server.url}/api/v1/jobs/{job['id']}/results.csv?level=region&average=true"
    targets = pd.read_csv(url).query("region == 'target' and item == 1")
    open_tab(page, "Stimuli")
    for ensemble in ("starter", "tiny"):
        select_value(page, "Ensemble", ensemble)
        noun, other = targets[targets.ensemble == ensemble].bare_surprisal
        item = page.locator(".item").first
        expect(item.locator(".target small")).to_have_text([f"{noun:.1f}", f"{other:.1f}"])
        expect(item.locator(".effect b")).to_have_text(f"{noun - other:.2f}".replace("-", "−"))

"""Signing in, and the list of jobs."""

import httpx
from playwright.sync_api import expect

from stimlab.service import accounts
from tests.service.pages.browser import PHONE_VIEWPORT, assert_fits_viewport, submit_job


def test_signing_in_returns_to_the_requested_page_and_names_the_user(page, live_server):
    token = accounts.add_user(live_server.backend.database, "ana")
    page.goto("/jobs")
    for typed_token, expected_text in [("wrong", "not valid"), (f" {token}", "You have no jobs")]:
        page.get_by_label("Your token").fill(typed_token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text(expected_text)
    expect(page.locator("header")).to_contain_text("Signed in as ana")

    page.get_by_role("link", name="New job").click()
    page.get_by_role("button", name="garden path").click()
    submit_job(page)
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("main")).to_contain_text("was cancelled")
    job_url = page.url
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Your token")).to_be_visible()
    assert page.goto(job_url).status == 401
    # Both stylesheets load without a session.
    expect(page.locator("main")).to_have_css("max-width", "896px")
    expect(page.locator(".sign-in")).to_have_css("max-width", "416px")


def test_job_list_updates_itself_and_fits_a_phone(page, live_server):
    page.set_viewport_size(PHONE_VIEWPORT)
    page.goto("/jobs")
    files = {"file": (f"{'long_name_' * 5}.txt", b"The man ran.")}
    httpx.post(f"{live_server.url}/api/v1/jobs", files=files).raise_for_status()
    expect(page.locator(".badge")).to_have_text("queued")
    assert_fits_viewport(page)
    live_server.start_worker()
    expect(page.locator(".badge")).to_have_text("done")
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("main")).to_contain_text("You have no jobs")


def test_signing_in_redirects_only_within_the_site(live_server):
    token = accounts.add_user(live_server.backend.database, "ana")

    def get_location(next_url):  # httpx does not follow the redirect
        response = httpx.post(f"{live_server.url}/sign-in", data={"token": token, "next": next_url})
        return response.headers["Location"]

    assert get_location("/jobs/a/stimuli?item=3") == "/jobs/a/stimuli?item=3"
    for next_url in ("", "//a.invalid", "/\\a.invalid", "/\t/a.invalid", "http://a.invalid"):
        assert get_location(next_url) == "/"


def test_session_requires_a_csrf_token_and_is_revoked_with_the_api_token(live_server):
    database = live_server.backend.database
    token = accounts.add_user(database, "ana")
    other_token = accounts.add_user(database, "ben")
    files = {"file": b"The man ran."}
    with httpx.Client(base_url=live_server.url) as client:
        other_headers = {"Authorization": f"Bearer {other_token}"}
        other_job_id = client.post("/api/v1/jobs", headers=other_headers, files=files).json()["id"]
        cookie = client.post("/sign-in", data={"token": token}).headers["Set-Cookie"]
        assert token not in cookie
        assert "HttpOnly" in cookie
        assert "SameSite=Lax" in cookie
        for suffix in ("", "/progress", "/report", "/findings", "/stimuli", "/downloads"):
            assert client.get(f"/jobs/{other_job_id}{suffix}").status_code == 404
        assert client.post(f"/jobs/{other_job_id}/findings").status_code == 403
        assert client.get("/", params={"job": other_job_id}).status_code == 404

        assert client.post("/jobs", files=files).status_code == 403
        assert client.post("/api/v1/jobs", files=files).status_code == 403
        csrf_token = accounts.derive_csrf_token(client.cookies["stimlab_session"])
        csrf_headers = {"X-CSRF-Token": csrf_token}
        assert client.post("/api/v1/jobs", headers=csrf_headers, files=files).status_code == 202

        accounts.replace_token(database, "ana")
        assert client.get("/api/v1/jobs").status_code == 401
        https_headers = {"Origin": live_server.url.replace("http:", "https:")}
        response = client.post("/sign-in", data={"token": other_token}, headers=https_headers)
        assert "Secure" in response.headers["Set-Cookie"]


def test_progress_page_does_not_interrupt_its_own_slow_reload(page, live_server):
    files = {"file": b"The man ran."}
    job_id = httpx.post(f"{live_server.url}/api/v1/jobs", files=files).json()["id"]
    page.goto(f"/jobs/{job_id}")
    reload_routes = []
    page.route(f"**/jobs/{job_id}", lambda route: reload_routes.append(route))
    with page.expect_request(f"**/jobs/{job_id}"):
        httpx.post(f"{live_server.url}/api/v1/jobs/{job_id}/cancel").raise_for_status()
    page.wait_for_timeout(2000)  # twice the longest interval between polls
    assert len(reload_routes) == 1
    reload_routes[0].continue_()
    expect(page.locator("main")).to_contain_text("was cancelled")

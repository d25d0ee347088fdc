"""The UI acts on what was meant, and says what is so."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.administration import TOKEN
from tests.ui.steps import call_by_mcp, field, follow, open_operation, payload, press

FOR_EVER = {"checks": 10**6}


def status_of(site, section, handle):
    return site.api("GET", f"/{section}/{handle}")["status"]


def add(site, name, path, mode="unary", **settings):
    settings = {
        "upstream": "shop",
        "request": {"path": path},
        "execution": {"mode": mode},
    } | settings
    site.api("PUT", f"/operations/{name}", {"settings": settings})


def test_the_focus_stays_with_its_row_and_the_dialog_names_it(page, site):
    mine = call_by_mcp(site, "ticks_start")["session_id"]
    page.goto(f"{site.url}/#/sessions?status=running")
    page.get_by_role("row", name=mine[:12]).get_by_role("button").focus()
    other = call_by_mcp(site, "ticks_start")["session_id"]
    expect(page.get_by_role("row", name=other[:12])).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"ticks.*{mine}"))
    press(page.get_by_role("dialog"), "Stop")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("row", name=other[:12]).get_by_role("button").focus()
    third = call_by_mcp(site, "ticks_start")["session_id"]
    site.api("POST", f"/sessions/{other}/stop")
    expect(page.get_by_role("row", name=other[:12])).to_have_count(0)
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert [status_of(site, "sessions", it) for it in (mine, third)] == ["stopped", "running"]


def test_a_cancel_that_comes_too_late_is_told_and_audited_as_that(page, site):
    site.shop.answer("late", 202, {}, {"location": "/late"})
    add(site, "late", "/late", execution={"mode": "async_job", "job": {"poll_interval": "100ms"}})
    job = call_by_mcp(site, "late_start")["job_id"]
    page.goto(f"{site.url}/#/jobs/{job}")
    press(page, "Cancel job")
    site.shop.answer("late", 200, {"rows": []})
    call_by_mcp(site, "late_result", {"job_id": job, "wait_ms": 20_000})
    press(page.get_by_role("dialog"), "Cancel job")
    expect(
        page.get_by_text("already ended, so nothing was done. Status: Completed")
    ).to_be_visible()
    [entry] = [it for it in site.api("GET", "/audit")["entries"] if it["subject"] == job]
    assert (entry["action"], entry["details"]) == ("job.had_ended", {"status": "completed"})


def test_a_job_that_fails_is_shown_as_failed(page, site):
    add(site, "doomed", "/status/500", "async_job")
    open_operation(page, "doomed")
    press(page, "Start")
    expect(payload(page).get_by_role("alert")).to_contain_text("answered 500")
    expect(payload(page).locator(".badge")).to_have_text("Failed")


@pytest.mark.parametrize(
    "silence", [lambda route: route.abort(), lambda route: None], ids=["cut", "frozen"]
)
def test_a_silent_gateway_is_noticed_and_a_run_goes_on_once_it_is_back(page, silence):
    open_operation(page, "export")
    field(page, "checks").fill("100000")
    press(page, "Start")
    status = page.locator(".outcome [role=status]")
    expect(status).to_contain_text("Running")
    with page.route("**/*", silence):
        expect(page.get_by_role("alert")).to_contain_text("not answering", timeout=10_000)
        expect(status).to_contain_text("Unknown")
    expect(status).to_contain_text("Running")
    expect(page.get_by_role("alert")).to_have_count(0)
    press(page, "Cancel job")


@pytest.mark.parametrize("leave", [lambda it: it.reload(), lambda it: press(it, "Sign out")])
def test_a_test_session_stops_however_its_page_is_left(page, site, leave):
    open_operation(page, "ticks")
    press(page, "Start")
    session = page.get_by_role("link", name=re.compile("^ses_")).inner_text()
    leave(page)
    page.goto(f"{site.url}/#token={TOKEN}")
    page.goto(f"{site.url}/#/sessions/{session}")
    expect(page.get_by_role("region", name="History")).to_contain_text("requested")


def test_a_session_that_starts_after_its_page_was_left_is_stopped(page):
    open_operation(page, "ticks")
    held = []
    with page.route("**/test-runs", lambda route: held.append(route)):
        press(page, "Start")
        follow(page, "Keys")
        expect(page.get_by_role("heading", level=1)).to_have_text("Keys")
        with page.expect_response("**/stop") as stop:
            held[0].continue_()
    assert stop.value.json()["status"] == "stopped"


def test_calls_by_an_alias_and_of_unknown_tools_are_counted(page, site):
    add(site, "stock", "/orders/1")
    site.api(
        "PUT", "/toolsets/mine", {"settings": {"tools": [{"operation": "stock", "as": "left"}]}}
    )
    for _ in range(77):
        call_by_mcp(site, "left", path="/mcp/mine")
    with pytest.raises((KeyError, AssertionError)):
        call_by_mcp(site, "made_up")
    busiest = page.get_by_role("region", name="Busiest tools")
    expect(busiest.get_by_role("row", name="stock")).to_contain_text("77")
    follow(page, "Usage")
    press(page, "made_up")
    page.reload()
    expect(page.get_by_role("region", name="By error")).to_contain_text("unknown_tool1")


@pytest.mark.parametrize(
    ("progress", "text", "bar"),
    [
        (0.4, "0.4", None),
        (1200, "1,200", None),
        ("40%", "40 / 100", "40"),
        ({"progress": 3, "total": 12, "message": "Pages"}, "3 / 12Pages", "25"),
    ],
)
def test_progress_is_a_bar_only_where_its_total_is_known(page, site, progress, text, bar):
    def doctor(route):
        answer = route.fetch().json()
        job = answer["jobs"][0] | {"progress": progress, "progress_total": None}
        route.fulfill(json=answer | {"jobs": [job]})

    job = call_by_mcp(site, "export_start", FOR_EVER)["job_id"]
    with page.route("**/api/v1/jobs?*", doctor):
        follow(page, "Jobs")
        expect(page.locator(".progress")).to_have_text(text)
        bars = [each.get_attribute("aria-valuenow") for each in page.get_by_role("meter").all()]
        follow(page, "Keys")
    site.api("POST", f"/jobs/{job}/cancel")
    assert bars == [bar] * bool(bar)


def test_a_key_that_is_made_elsewhere_appears(page, site):
    follow(page, "Keys")
    expect(page.get_by_text("No keys")).to_be_visible()
    site.api("POST", "/keys", {"name": "from-a-terminal"})
    expect(page.get_by_role("row", name="from-a-terminal")).to_be_visible()


def test_an_outdated_link_says_so(page, site):
    for _ in ("while signed in", "while signed out"):
        page.goto(f"{site.url}/#token=of-the-last-start")
        expect(page.get_by_role("alert")).to_contain_text("no longer valid")
        page.reload()
        expect(field(page, "Admin token")).to_be_visible()
        expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("tool", ["ticks", "alarms"])
def test_a_session_is_paused_and_read_back_to_its_start(page, site, tool):
    session = call_by_mcp(site, f"{tool}_start")["session_id"]
    page.goto(f"{site.url}/#/sessions/{session}")
    items = page.get_by_role("region", name="Latest items")
    expect(items.get_by_role("button", name="Older")).to_be_visible()
    field(items, "Pause updates").check()
    shown = items.inner_text()
    page.wait_for_timeout(2500)
    assert items.inner_text() == shown
    press(items, "Older")
    expect(items.get_by_role("button", name="Newer")).to_be_visible()
    numbers = [int(n) for n in re.findall(r'"n": (\d+)', shown + items.inner_text())]
    assert len(numbers) > 20
    assert numbers == [*range(numbers[0], numbers[-1] - 1, -1)]
    site.api("POST", f"/sessions/{session}/stop")


def test_a_long_result_is_read_searched_and_downloaded(page, site):
    rows = [{"n": n, "name": f"Row {n}"} for n in range(20_000)]
    site.shop.answer("long", 200, rows)
    add(site, "long", "/long", "async_job")
    job = call_by_mcp(site, "long_start")["job_id"]
    follow(page, "Jobs")
    field(page, "Part of an operation, caller or ID").fill("LON")
    expect(page).to_have_url(re.compile(r"jobs\?search=LON$"))
    page.reload()
    expect(page.locator("tbody tr")).to_have_count(1)
    follow(page, job[:12])
    result = page.get_by_role("region", name="Result")
    field(result, "Search the result").fill("row 19999")
    expect(result.get_by_role("listitem")).to_have_text([re.compile('"Row 19999"')])
    press(result, "80000")
    expect(result).to_contain_text('"n": 19999')
    with page.expect_download() as download:
        result.get_by_role("button", name="Download").click()
    assert json.loads(download.value.path().read_text()) == rows

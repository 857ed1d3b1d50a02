"""Each view and action in Chromium."""

import os
import re
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from demos.benchmarks.local_server import CHROMIUM, LocalServer, open_browser
from odavg_stream.server.service import get_group_path
from tests.server.events import (
    END,
    HOSTS,
    HTTP_SOURCE,
    START,
    fill_source,
    make_events,
    post_events,
)

pytestmark = pytest.mark.integration
expect.set_options(timeout=60_000)
MARKUP = "<img src=x onerror=alert(1)>'\"</script>%{x}"
SOURCES = "fleet", "group", "missed", "muted", "markup", "live"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        fail_or_skip = pytest.fail if os.environ.get("ODAVG_REQUIRE_SERVERS") else pytest.skip
        fail_or_skip("Chromium is not installed")
    with open_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    config = "".join(map(HTTP_SOURCE.format, SOURCES))
    with LocalServer(tmp_path_factory.mktemp("pages"), config, ODAVG_TOKEN="a-token") as server:
        server.group = fill_source(server, "fleet")
        yield server


@pytest.fixture
def page(browser, server):
    """A page that fails its test by any script error, policy violation or foreign request."""
    credentials = {"username": "", "password": "a-token"}
    context = browser.new_context(base_url=server.url, http_credentials=credentials)
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: "Policy" in message.text and problems.append(message.text))
    page.on("request", lambda r: r.url.startswith(server.url) or problems.append(r.url))
    yield page
    context.close()
    assert not problems


def open_key(page, source, key):
    page.goto(f"/key?{urlencode({'source': source, 'key': key, 'range': '6h'})}")
    expect(page.locator(".plot [data-mark=value]")).to_have_count(2)


def drag_over_chart(page):
    box = page.locator(".plot").first.bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + 0.5 * box["width"], y)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.75 * box["width"], y, steps=5)
    page.mouse.up()


def click_button(page, name, message):
    page.get_by_role("button", name=name, exact=True).first.click()
    expect(page.locator("#toast")).to_have_text(message)


def test_the_keyboard_leads_from_the_overview_to_a_group_and_a_key(page):
    page.goto("/")
    expect(page.locator(".group", has_text="· fleet")).to_contain_text("latency on 3 of 8 hosts")
    expect(page.locator(".heatmap-row.is-open[href*='source=fleet']")).to_have_count(3)
    for _ in range(30):
        page.keyboard.press("Tab")
        if "/group?source=fleet" in page.evaluate("document.activeElement.href ?? ''"):
            break
    page.keyboard.press("Enter")
    expect(page.locator("figcaption").first).to_have_text("latency")
    expect(page.locator(".track i")).to_have_count(3)
    page.get_by_role("link", name="east,web-1").press("Enter")
    expect(page.locator("h1")).to_have_text("east,web-1")


def test_group_actions(page, server):
    page.goto(get_group_path("group", fill_source(server, "group")["id"]))
    page.get_by_role("button", name="Acknowledge").press("Enter")
    expect(page.get_by_role("button", name="Acknowledged")).to_be_focused()
    click_button(page, "Mark as false", "Marked as false")
    expect(page.get_by_role("button", name="False", exact=True, pressed=True)).to_have_count(3)
    click_button(page, "Real", "Marked as real")
    expect(page.get_by_role("button", name="Real", exact=True, pressed=True)).to_have_count(1)
    click_button(page, "Real", "Feedback withdrawn")
    items = server.fetch_json("feedback", source="group")["items"]
    assert [item["is_incident"] for item in items] == [False, False]
    click_button(page, "Mute 3 keys for 1 h", "Muted for 1 h")
    expect(page.locator(".headline")).to_contain_text("muted until 2026-05-04 1")
    (window,) = server.fetch_json("mute-windows", source="group")["items"]
    assert len(window["keys"]) == 3 and END <= window["start"] == window["end"] - 3600


def expect_zoom(page, hour_count):
    expect(page).to_have_url(re.compile("start="))
    expect(page.locator("#ranges [aria-current]")).to_have_count(0)
    span = page.locator("#charts > div").evaluate("({dataset}) => dataset.end - dataset.start")
    assert span == pytest.approx(hour_count * 3600, rel=0.02)


def test_a_drag_zooms_and_the_back_button_undoes_it(page):
    open_key(page, "fleet", "east,web-0")
    drag_over_chart(page)
    expect_zoom(page, 1.5)
    page.go_back()
    expect(page.locator("#ranges [aria-current]")).to_have_text("6h")


def test_the_keyboard_reads_a_value_and_zooms(page):
    open_key(page, "fleet", "east,web-0")
    plot = page.get_by_label("Chart of latency")
    plot.press("End")
    latency = make_events()[-len(HOSTS)]["latency"]
    expect(page.locator("#tooltip")).to_contain_text(f"09:59:00 latency: {latency:,.5g} expected")
    for key in "Shift+PageUp", "Shift+PageUp", "Enter":
        plot.press(key)
    expect_zoom(page, 1.2)
    expect(plot).to_be_focused()


def test_touch_reads_a_value_and_zooms(page):
    page.set_viewport_size({"width": 360, "height": 740})
    session = page.context.new_cdp_session(page)
    session.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    open_key(page, "fleet", "east,web-0")
    box = page.locator(".plot").first.bounding_box()

    def touch_chart(first, *others):
        for name, share in ("touchStart", first), *(("touchMove", share) for share in others):
            point = {"x": box["x"] + share * box["width"], "y": box["y"] + 20}
            session.send("Input.dispatchTouchEvent", {"type": name, "touchPoints": [point]})
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    touch_chart(0.1)
    expect(page.locator("#tooltip")).to_contain_text("latency: ")
    touch_chart(0.25, 0.5, 0.75)
    expect_zoom(page, 3)


def test_a_drag_reports_a_missed_incident(page, server):
    fill_source(server, "missed")
    open_key(page, "missed", "west,web-5")
    page.get_by_role("button", name="Report a missed incident").click()
    drag_over_chart(page)
    expect(page.get_by_label("Start")).not_to_have_value("")
    click_button(page, "Report", "Missed incident reported")
    (item,) = server.fetch_json("feedback", source="missed")["items"]
    assert item["key"] == "west,web-5" and START < item["start"] < END
    assert item["end"] - item["start"] == pytest.approx(1.5 * 3600, rel=0.05)
    expect(page.locator(".plot").first.locator("[data-mark*=missed]")).to_have_count(1)
    click_button(page, "Withdraw", "Report withdrawn")


def test_mute_form(page, server):
    page.goto("/mute-windows?source=muted")
    page.get_by_label("Labels").fill("zone=east, host=web-1")
    page.get_by_label("Duration").fill("soon")
    click_button(page, "Add mute window", re.compile("duration must be a duration"))
    page.get_by_label("Duration").fill("2h")
    click_button(page, "Add mute window", "Mute window added")
    row = page.locator("tr", has_text="muted")
    expect(row).to_contain_text(re.compile(r"zone=east\s+host=web-1.*active", re.DOTALL))
    row.get_by_role("button", name="Remove").click()
    expect(row).to_have_count(0)


def test_history_search(page):
    page.goto("/history?source=fleet")
    page.get_by_label("Label").fill("host=web-2")
    page.get_by_label("Since").fill("2026-05-04T09:55")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("tbody .key")).to_have_text(["east,web-2"])
    page.get_by_label("Kind").select_option("limit")
    page.get_by_role("button", name="Search").click()
    expect(page.locator("#results")).to_have_text("No incident matches this search.")


def test_the_sensitivity_control_previews_and_applies(page, server):
    page.goto("/sensitivity?source=fleet")
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.locator("#proposal")).to_contain_text("rate 3.2e-05")
    expect(page.locator("#preview")).to_contain_text("0 pages would be added")
    click_button(page, "Apply", "Sensitivity applied")
    page.goto("/sensitivity?source=fleet")
    expect(page.get_by_role("slider")).to_have_value("-4.5")
    expect(page.locator("#proposal")).to_contain_text("current setting")


def test_keys_and_features_stay_text(page, server):
    events = make_events({MARKUP: "east", "web-9": "west"})
    for event in events:
        event[MARKUP] = event.pop("latency")
    group = fill_source(server, "markup", events)
    for path in "/", "/history", get_group_path("markup", group["id"]):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        expect(page.locator("main img")).to_have_count(0)
    expect(page.locator("figcaption").first).to_have_text(MARKUP)
    page.locator(".plot").first.press("End")
    expect(page.locator("#tooltip")).to_contain_text("<img src=x onerror=alert(1)>")
    click_button(page, "Acknowledge", "Group acknowledged")


def test_a_page_updates_by_itself_and_says_when_it_cannot(page, server):
    page.clock.install()
    page.goto("/")
    entry = page.locator("#sources .entry", has_text="live")
    expect(entry).to_contain_text("No event yet")
    post_events(server, "live", make_events()[: 5 * len(HOSTS)])
    server.wait_for_events("live", 40)
    page.clock.run_for(5000)
    expect(entry).to_contain_text(re.compile("warming up.*40 events", re.DOTALL))
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("out of date")


def test_no_page_is_wider_than_a_phone(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    paths = ["/", "/history", "/mute-windows", "/sensitivity", "/key?source=fleet&key=east,web-0"]
    for path in [*paths, get_group_path("fleet", server.group["id"])]:
        assert page.goto(path).ok
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path

"""A verdict goes to the incident that the screen shows, and what the screen shows is what is stored."""

import re
from datetime import date

import httpx
import pytest
from playwright.sync_api import expect

from offkilter.anomaly.incidents.published import IncidentLinks
from offkilter.anomaly.incidents.verdicts import current_verdicts, record_verdict, verdict_log
from offkilter.store import Store
from tests.review.browser import LAPTOP, PHONE
from tests.review.stores import incident, orders_pipeline, publish, publish_fleet

CUSTOMERS = [f"c{number}" for number in range(6)]
FLEET = [
    incident("fleet", None, surprise=9.0),
    incident("m0", "c0", parent="fleet", surprise=8.0),
    incident("m1", "c1", parent="fleet", surprise=7.0),
]


@pytest.fixture
def listed(site):
    incidents = [incident(f"i{rank}", each, surprise=20.0 - rank) for rank, each in enumerate(CUSTOMERS)]
    publish_fleet(site.pipeline, CUSTOMERS, 1, incidents)
    return site


def card(page, rank):
    return page.locator(".card").nth(rank)


def saved(page):
    expect(page.locator("[aria-busy]")).to_have_count(0)


def expect_current(page, customer):
    expect(page.locator(".current h2 a")).to_have_text(customer)


def middle_of(control):
    control.scroll_into_view_if_needed()
    box = control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("window", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize(("name", "verdict"), [("False alarm", "false_alarm"), ("Mute until", "mute")])
def test_a_double_click_is_one_verdict_and_moves_nothing(listed, page, window, name, verdict):
    page.set_viewport_size(window)
    listed.open(page)
    spot, top = middle_of(card(page, 2).get_by_role("button", name=name)), card(page, 2).bounding_box()["y"]
    page.mouse.dblclick(*spot)
    saved(page)
    assert card(page, 2).bounding_box()["y"] == top
    assert (verdict_log(listed.store)["verdict"].to_pylist(), listed.verdicts) == ([verdict], {"i2": verdict})


def test_the_second_click_does_not_press_the_button_that_the_first_put_there(listed, page):
    record_verdict(listed.store, "i0", "real", "ann")
    listed.open(page)
    page.mouse.move(*middle_of(page.get_by_role("button", name="Undo")))
    page.mouse.down(), page.mouse.up()
    page.mouse.move(*middle_of(card(page, 0).get_by_role("button", name="Mute until")))
    page.mouse.down(click_count=2), page.mouse.up(click_count=2)
    saved(page)
    assert listed.verdicts == {}


def test_enter_pressed_twice_on_a_button_is_one_verdict(listed, page):
    card(listed.open(page), 1).get_by_role("button", name="Real").focus()
    page.keyboard.press("Enter"), page.keyboard.press("Enter")
    saved(page)
    assert listed.verdicts == {"i1": "real"}


@pytest.mark.parametrize("key", ["m", "Enter"])
def test_a_typed_date_mutes_the_customer_that_it_is_beside(listed, page, key):
    card(listed.open(page), 2).get_by_role("button", name="Mute until").focus()
    page.keyboard.press("Tab")
    page.keyboard.type("frn01152026")  # in a field, letters are no verdicts
    page.keyboard.press(key)
    expect(card(page, 2).locator(".verdict .tag")).to_have_text("Muted until 15 Jan 2026")
    [row] = current_verdicts(listed.store).to_pylist()
    assert (row["customer"], row["until"]) == ("c2", date(2026, 1, 15))


def test_j_and_k_move_the_focus(listed, page):
    card(listed.open(page), 0).get_by_role("button", name="Real").focus()
    page.keyboard.type("jjk")
    expect(card(page, 1)).to_be_focused()
    page.keyboard.press("Enter")
    page.keyboard.press("Tab")
    expect(page.get_by_role("link", name="c1")).to_be_focused()
    assert listed.verdicts == {}


def test_a_key_shows_an_incident_that_is_out_of_sight_before_it_judges(listed, page):
    card(listed.open(page), 5).scroll_into_view_if_needed()
    page.keyboard.press("f")
    expect(card(page, 0)).to_be_in_viewport()
    page.keyboard.press("r")
    saved(page)
    assert listed.verdicts == {"i0": "real"}


@pytest.mark.parametrize(
    ("field", "keys", "address"),
    [("Verdict", "n", "verdict=open"), ("Customer", "c\n", "customer=c"), ("Pipeline", "r", "/refunds/")],
)
def test_keys_meant_for_a_filter_are_no_verdicts_on_the_next_page(listed, page, field, keys, address):
    listed.open(page).get_by_label(field, exact=True).focus()
    page.keyboard.type(keys)
    page.wait_for_url(re.compile(address))
    expect(page.get_by_label(field, exact=True)).to_be_focused()
    with listed.slow():
        page.keyboard.type("mrf")
        assert page.locator("[aria-busy]").count() == 0
    assert listed.verdicts == {}


def test_escape_leads_from_a_filter_back_to_the_list(listed, page):
    listed.open(page).get_by_label("Kind").focus()
    page.keyboard.press("Escape"), page.keyboard.press("r")
    saved(page)
    assert listed.verdicts == {"i0": "real"}


@pytest.mark.parametrize(
    ("keys", "current"),
    [
        ("fz", {"i0": "real"}),
        ("fku", {"i0": "real"}),
        ("fzn", {"i0": "real", "i1": "new_normal"}),
        ("fnz", {"i0": "real", "i1": "false_alarm"}),
        ("fnzzz", {}),
        ("fkn", {"i0": "real", "i1": "false_alarm"}),
    ],
)
def test_a_slow_server_does_not_change_what_keys_mean(listed, page, keys, current):
    listed.open(page).keyboard.press("r")
    saved(page)
    with listed.slow():
        page.keyboard.type(keys)
        expect(card(page, 1)).to_contain_text("Saving…")
    saved(page)
    assert (listed.verdicts, page.problems) == (current, [])
    expect(page.locator("[data-open]")).to_have_text(str(6 - len(current)))


def test_a_failed_save_stays_on_its_incident_and_says_so(listed, page):
    listed.open(page).keyboard.press("r")
    listed.broken = {"i1", "i2"}
    with listed.slow():
        page.keyboard.type("f")
    expect(card(page, 1)).to_contain_text("Not saved. The server answered 502.")
    expect_current(page, "c1")
    page.keyboard.press("z")  # there is nothing of that verdict to undo, and the one before it is not meant
    saved(page)
    listed.broken = set()
    page.keyboard.press("n")
    saved(page)
    assert listed.verdicts == {"i0": "real", "i1": "new_normal"}
    expect(card(page, 1)).not_to_contain_text("Not saved")


def test_a_failed_save_does_not_take_the_focus_from_someone_who_has_moved_on(listed, page):
    listed.broken = {"i0"}
    with listed.slow():
        listed.open(page).keyboard.type("fj")
    expect(card(page, 0)).to_contain_text("Not saved")
    expect_current(page, "c2")


@pytest.mark.parametrize("broken", [set(), {"i0"}])
def test_a_link_waits_until_the_verdicts_are_saved(listed, page, broken):
    listed.broken = broken
    with listed.slow():
        listed.open(page).keyboard.press("f")
        page.get_by_role("link", name="Health").click()
    expect(page.locator("main")).to_contain_text("Not saved" if broken else "1 false, 5 without a verdict")


def test_a_verdict_is_refused_if_another_user_was_first(listed, page, other_page):
    listed.open(other_page, user="bob")
    listed.open(page).keyboard.press("r")
    saved(page)
    other_page.keyboard.press("f")
    expect(other_page.get_by_role("status")).to_contain_text('it is now "Real" by ann')
    expect(card(other_page, 0).locator(".verdict .tag")).to_have_text("Real")
    expect_current(other_page, "c0")
    other_page.keyboard.press("z")
    saved(other_page)
    assert listed.verdicts == {"i0": "real"}


@pytest.mark.parametrize("key", ["u", "z"])
def test_an_undo_does_not_remove_a_verdict_that_its_user_has_not_seen(listed, page, other_page, key):
    listed.open(page).keyboard.type("rk")
    saved(page)
    listed.open(other_page, user="bob").keyboard.type("kuf")
    saved(other_page)
    page.keyboard.press(key)
    expect(card(page, 0)).to_contain_text('it is now "False alarm" by bob')
    assert listed.verdicts == {"i0": "false_alarm"}


def test_of_two_users_who_judge_at_once_one_is_refused(listed, page, other_page):
    listed.open(page), listed.open(other_page, user="bob")
    with listed.slow():
        page.keyboard.press("r"), other_page.keyboard.press("f")
    saved(page), saved(other_page)
    [line] = verdict_log(listed.store).to_pylist()
    for each in (page, other_page):
        expect(card(each, 0)).to_contain_text(f"by {line['user']},")
    expect(card(other_page if line["user"] == "ann" else page, 0)).to_contain_text("Not saved")


def test_a_member_keeps_its_own_mute_when_the_fleet_is_judged(site, page):
    publish_fleet(site.pipeline, CUSTOMERS, 1, FLEET)
    site.open(page, "incidents/m0").keyboard.press("m")
    saved(page)
    page.get_by_role("link", name="2 customers at once").click()
    expect(page.locator(".verdict")).to_contain_text("1 of its 2 customers keeps its own verdict")
    page.keyboard.press("f")
    expect(page.locator("td .tag:not(.kind):visible")).to_have_text(["Muted until 7 Apr 2025", "False alarm"])
    expect(page.get_by_text("Every verdict and undo")).to_be_visible()
    assert site.verdicts == {"fleet": "false_alarm", "m0": "mute", "m1": "false_alarm"}


def test_a_fleet_verdict_shows_on_the_members_listed_beside_it(site, page):
    publish_fleet(site.pipeline, CUSTOMERS, 1, FLEET)
    site.open(page, "?kind=spike&verdict=open").keyboard.press("r")
    expect(page.locator(".verdict .tag")).to_have_text(["Real"] * 3)
    expect(card(page, 1)).to_contain_text("by ann for the fleet incident")
    expect(page.locator("[data-open]")).to_have_text("0")


def test_next_skips_nothing_after_verdicts_have_shortened_the_list(site, page):
    publish(site.pipeline, incidents=[incident(f"i{rank}", f"c{rank}", surprise=99.0 - rank) for rank in range(45)])
    site.open(page, "?verdict=open")
    for first, last in ((20, 40), (40, 45)):
        with site.slow():
            page.keyboard.type("rfn")
            page.get_by_role("link", name="Next").click()
        expect(page.locator(".card h2 a")).to_have_text([f"c{rank}" for rank in range(first, last)])
        page.wait_for_load_state()
    page.get_by_role("link", name="Previous").click()
    expect(page.locator(".card h2 a")).to_have_text([f"c{rank}" for rank in range(20, 40)])
    page.get_by_role("button", name="Filter").click()
    expect(page.locator(".heading p")).to_have_text("39 incidents, 39 without a verdict")


def test_a_script_need_not_name_what_it_replaces_but_may(listed):
    with httpx.Client(headers={"X-Requested-With": "offkilter"}, cookies={"user": "script"}) as client:
        address = f"{IncidentLinks(listed.url).incident('i0')}/verdict"
        [first] = re.findall(r'data-action="(\w+)"', client.post(address, json={"verdict": "real"}).text)
        assert client.post(address, json={"verdict": "false_alarm"}).status_code == 200
        assert client.delete(address, params={"replaces": first}).status_code == 409
        assert client.delete(address).status_code == 200
        assert client.delete(address, params={"replaces": first}).status_code == 200
    assert listed.verdicts == {}


def test_two_users_judge_on_an_s3_store(site, page, other_page, aws, tmp_path):
    site.pipeline = orders_pipeline(tmp_path, store=aws)
    publish_fleet(site.pipeline, CUSTOMERS, 1, [*FLEET, incident("own", "c2")])
    site.open(other_page, user="bob")
    site.open(page).keyboard.type("rm")
    saved(page)
    other_page.keyboard.press("f")
    expect(card(other_page, 0)).to_contain_text('it is now "Real" by ann')
    assert site.verdicts == {"fleet": "real", "m0": "real", "m1": "real", "own": "mute"}
    other_page.keyboard.press("u")
    saved(other_page)
    page.reload()
    expect(page.locator(".verdict .tag")).to_have_text(["Muted until 7 Apr 2025"])
    assert current_verdicts(Store(f"{aws}/orders"))["customer"].to_pylist() == ["c2"]

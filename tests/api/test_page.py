"""The service's page in Chromium, for a reader in Berlin. It is 11:20 there, on Monday 5 June 2023."""

import dataclasses
import re
import threading
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest
from playwright.sync_api import expect

from racktwin.agents.advice import Advisor
from racktwin.api import create_app
from racktwin.studies import live_devices
from tests.serving import in_thread

NOW = pd.Timestamp("2023-06-05T09:20Z")
ASK, KEY = "/v1/recommendations", "a-secret-of-sixteen-characters"
SITE = """
[[sites]]
name = "{0}"
site = "hybrid-40kw"
set = {{ "racks.servers" = 8 }}
weather = "synthetic:{0}"
carbon = "synthetic:{0}"
price = "synthetic:{0}"
"""
TWO_SITES = SITE.format("texas") + SITE.format("germany")
expect.set_options(timeout=60_000)


@pytest.fixture
def serve(write):
    with ExitStack() as stack:

        def serve(scenario=TWO_SITES, key=None):
            advisor = Advisor(write(scenario, "scenario.toml"), at=NOW, policy="rule")
            return stack.enter_context(in_thread(create_app(advisor, key)))

        yield serve


@pytest.fixture
def api(serve):
    return serve()


@pytest.fixture
def visit(browser, serve):
    """Open the page, and fail afterwards if it raised an error or asked any other host."""
    troubles, pages = [], []

    def visit(url, width=1200, loaded=True, **options):
        view = {"width": width, "height": 700}
        pages.append(page := browser.new_page(viewport=view, timezone_id="Europe/Berlin", **options))
        page.clock.install()
        page.on("pageerror", troubles.append)
        page.on("request", lambda r: r.url.startswith((str(url), "data:")) or troubles.append(r.url))
        page.goto(str(url))
        if loaded:
            expect(page.locator("#plan")).not_to_be_empty()
        return page

    yield visit
    for page in pages:
        page.close()
    assert troubles == []


@pytest.fixture
def proxy(serve):
    """Start a proxy that serves a service under /twin/ and gives it another Host. While `down`, it answers 502."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, headers, content = 502, {"content-type": "text/html"}, b"<html><h1>502 Bad Gateway</h1></html>"
            if self.path.startswith("/twin/") and not server.down:
                passed = {name: value for name, value in self.headers.items() if name.lower() != "host"}
                reply = server.api.request(self.command, self.path.removeprefix("/twin"), content=body, headers=passed)
                status, headers, content = reply.status_code, reply.headers, reply.content
            self.send_response_only(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_DELETE = forward

    def start(api):
        server.api, server.down, server.url = api, False, f"http://127.0.0.1:{server.server_port}/twin/"
        return server

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield start
        server.shutdown()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def fill(page, label, text):
    page.get_by_label(label, exact=True).fill(text)


def next_minute(page):
    page.clock.fast_forward(60_000)


def book(api, name, **more):
    return api.post(ASK, json={"gpus": 1, "duration_h": 2, "book": True, "name": name} | more).json()


def states(api):
    return [booking["state"] for booking in api.get("/v1/bookings").json()]


def column(page, part, label):
    return page.locator(f'#{part} td[data-label="{label}"]')


def through_pages(page, part, label, count):
    """Return a column's cells from every page of a table of `count` rows."""
    cells = []
    while True:
        expect(page.locator(f"#{part} .pager")).to_contain_text(re.compile(rf"{len(cells) + 1} to \d+ of {count} "))
        cells += column(page, part, label).all_inner_texts()
        if len(cells) == count:
            return cells
        page.locator(f"#{part}").get_by_role("button", name="Next").click()


def test_a_deadline_is_a_time_in_the_readers_zone(api, visit):
    page = visit(api.base_url)
    fill(page, "Hours", "2")
    refused = {"1800": "is not a time", "25:00": "is not a time", "2024-03-31 02:30": "does not exist in Europe/Berlin"}
    for typed, said in (refused | {"09:00": "The deadline has passed"}).items():
        fill(page, "Deadline", typed)
        press(page, "Book")
        expect(page.locator("#answer .warning").first).to_contain_text(said)

    fill(page, "Deadline", "18:00")
    press(page, "Book")

    expect(page.locator("#answer")).to_contain_text("Deadline: Mon 5 Jun 2023 18:00 CEST")
    (booking,) = api.get("/v1/bookings").json()
    assert pd.Timestamp(booking["job"]["deadline"]) == pd.Timestamp("2023-06-05T16:00Z")


@pytest.mark.parametrize(("hours", "left"), [("6", ["booked"]), ("3", ["booked", "cancelled"])])
def test_a_lost_reply_books_once_even_if_the_job_is_changed(api, visit, hours, left):
    page = visit(api.base_url)
    page.route(f"**{ASK}", lambda route: (route.fetch(), route.abort()), times=1)
    press(page, "Book")
    expect(page.locator("#answer")).to_contain_text("The job may have been booked")
    assert states(api) == ["booked"]

    fill(page, "Hours", hours)
    press(page, "Book")

    expect(page.locator("#answer")).to_contain_text("Booked.")
    assert states(api) == left


def test_an_offer_that_is_gone_is_a_question_and_no_booking(api, visit):
    page = visit(api.base_url)
    press(page, "Recommend")
    offered = column(page, "answer", "Site").first.inner_text()
    api.put(f"/v1/sites/{offered}/occupancy", json={"gpus": 64})

    press(page, "Book")
    expect(page.locator("#answer")).to_contain_text("The offer that you saw is gone, so nothing is booked")
    other = column(page, "answer", "Site").first.inner_text()
    assert other != offered and states(api) == []

    press(page, "Book")
    expect(page.locator("#answer")).to_contain_text("Booked.")
    assert [booking["site"] for booking in api.get("/v1/bookings").json()] == [other]


def test_an_answer_can_be_booked_while_its_chart_still_loads(api, visit):
    page, held = visit(api.base_url), []
    page.route("**/forecast?hours=96", lambda route: held.append(route))
    press(page, "Recommend")
    expect(column(page, "answer", "Site").first).to_be_visible()

    press(page, "Book")

    expect(page.locator("#answer")).to_contain_text("Booked.")
    assert held and states(api) == ["booked"]
    for route in held:
        route.abort()


def test_every_booking_is_in_reach_and_the_totals_agree_with_the_rows(api, visit):
    ids = [book(api, f"Straße {number}")["booking_id"] for number in range(32)]
    api.delete(f"/v1/bookings/{ids[0]}")
    api.put("/v1/clock", json={"now": (NOW + pd.Timedelta(days=2)).isoformat()})
    for booking in ids[1:6]:
        api.post(f"/v1/bookings/{booking}/finish")
    page = visit(api.base_url)

    for label, count in (("Promised, kg", 31), ("Achieved, kg", 5)):
        page.reload()
        figures = [float(text) for text in through_pages(page, "bookings", label, 32) if text != "\u2013"]
        total = float(column(page, "savings", label).last.inner_text())
        # Each cell is rounded to 0.01.
        assert len(figures) == count and total == pytest.approx(sum(figures), abs=0.005 * (count + 1)) and total > 0

    fill(page, "Search bookings", "STRASSE 3")
    expect(column(page, "bookings", "Job")).to_have_text(["Straße 31", "Straße 30", "Straße 3"])
    expect(column(page, "savings", "Bookings").last).to_have_text("3")


def test_every_server_to_drain_is_in_reach(serve, visit, monkeypatch):
    alarmed = dataclasses.replace(live_devices.shipped_model(), threshold=-1.0)
    monkeypatch.setattr(live_devices, "shipped_model", lambda: alarmed)
    page = visit(serve().base_url)

    assert len(set(through_pages(page, "drain", "Server", 16))) == 16
    fill(page, "Search servers", "germany")
    expect(column(page, "drain", "Command")).to_have_text([re.compile("NodeName=germany-.* State=DRAIN")] * 8)


def test_the_answer_and_the_savings_follow_a_cancelled_booking(api, visit):
    page = visit(api.base_url)
    fill(page, "Name", "mine")
    press(page, "Book")
    expect(column(page, "savings", "Promised, kg").last).to_have_text(re.compile(r"[1-9]"))

    press(page, "Cancel mine")

    expect(page.locator("#answer")).to_have_text("This booking is cancelled, and saves nothing.")
    expect(column(page, "savings", "Promised, kg").last).to_have_text("\u2013")
    assert states(api) == ["cancelled"]


def test_a_finish_that_cannot_be_is_refused_in_view_and_refreshing_goes_on(api, visit):
    gone = book(api, "gone", kind="inference")
    book(api, "running", kind="inference")
    api.put("/v1/sites/texas/occupancy", json={"gpus": 64, "until": "2023-06-06T06:00:00Z"})
    book(api, "tomorrow", sites=["texas"])
    page = visit(api.base_url)
    expect(column(page, "bookings", "Job")).to_have_count(3)
    api.delete(f"/v1/bookings/{gone['booking_id']}")

    for name, why in (("gone", "is cancelled already"), ("tomorrow", "starts only at Tue 6 Jun")):
        press(page, f"Finish {name}")
        expect(page.locator("#message")).to_contain_text(re.compile(f"“{name}” was not finished.*{why}"))
        expect(page.locator("#message")).to_be_in_viewport(ratio=1)
    press(page, "Finish running")
    expect(column(page, "bookings", "State")).to_have_text(["booked", re.compile("finished|settled"), "cancelled"])

    book(api, "later")
    next_minute(page)
    expect(column(page, "bookings", "Job").first).to_have_text("later")


def test_a_value_out_of_range_gets_plain_words(api, visit):
    page = visit(api.base_url)
    for typed, said in {
        "0": "GPUs must be a number from 0.001 to 1,000,000, not “0”.",
        "1,5": "Use only digits and a point",
        "1.5": "GPUs: more than one GPU must be a whole number.",
        "5000": "It needs 5,000 GPUs, and the largest allowed site has 64.",
    }.items():
        fill(page, "GPUs", typed)
        press(page, "Recommend")
        expect(page.locator("#answer .warning")).to_contain_text(said)


def test_a_wrong_key_gets_plain_words(serve, visit):
    url = serve(key=KEY).base_url
    wrong = {"username": "any", "password": "wrong"}
    page = visit(url, loaded=False, http_credentials=wrong)
    expect(page.locator("body")).to_contain_text("The key is missing or wrong")

    page = visit(url, http_credentials=wrong, extra_http_headers={"Authorization": f"Bearer {KEY}"})
    page.context.set_extra_http_headers({"Authorization": "Bearer withdrawn"})
    press(page, "Recommend")
    expect(page.locator("#answer")).to_contain_text("The service does not accept this key")


def test_behind_a_proxy_with_a_prefix_and_a_key_and_through_its_outage(serve, proxy, visit):
    front = proxy(api := serve(key=KEY))
    page = visit(front.url, http_credentials={"username": "any", "password": KEY})
    press(page, "Book")
    expect(column(page, "bookings", "State")).to_have_text(["booked"])

    front.down = True
    next_minute(page)
    expect(page.locator("#trouble")).to_contain_text("a proxy or a login page answered in its place (HTTP 502)")
    expect(page.locator("#trouble")).to_be_in_viewport(ratio=1)
    assert "Bad Gateway" not in page.inner_text("body") and page.locator("#sites section").count() == 2

    front.down = False
    next_minute(page)
    expect(page.locator("#trouble")).to_be_empty()
    assert len(api.get("/v1/bookings", headers={"X-API-Key": KEY}).json()) == 1


@pytest.mark.parametrize("width", [390, 980, 1200])
def test_a_long_name_stays_text_and_the_buttons_stay_on_screen(api, visit, width):
    page, name = visit(api.base_url, width), "<img src=x onerror=alert(1)>".ljust(140, "W")
    fill(page, "Name", name)
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(column(page, "bookings", "Job")).to_have_text([name])
    expect(page.locator("#answer svg")).to_be_visible()

    cancel = page.get_by_role("button", name="Cancel")
    cancel.scroll_into_view_if_needed()
    expect(cancel).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") <= width and not page.locator("img").count()
    cancel.press("Enter")
    expect(column(page, "bookings", "State")).to_have_text(["cancelled"])


def test_charts_share_a_scale_and_a_price_has_its_currency(api, visit):
    api.put("/v1/sites/texas/occupancy", json={"gpus": 24})
    page = visit(api.base_url)
    texas, germany = page.locator("#sites section").all()
    assert texas.locator("dd").first.inner_text() == "40"
    expect(texas).to_contain_text(re.compile(r"Hottest GPU: \d+ °C, in rack \d in hall “main”"))
    assert texas.locator(".value").all_text_contents() == germany.locator(".value").all_text_contents() != []

    fill(page, "GPUs", "8")
    page.get_by_label("Least").select_option("cost")
    press(page, "Recommend")

    ticks = page.get_by_role("img", name="Price, USD per MWh").locator(".value")
    expect(ticks.first).to_be_visible()
    assert "0" in ticks.all_text_contents() and "-0" not in ticks.all_text_contents()


def test_a_stale_feed_is_named_and_the_advice_says_so(serve, visit, write):
    times = pd.date_range(end=NOW.floor("h"), periods=24 * 30, freq="h")
    write(pd.DataFrame({"time": times, "carbon_g_per_kwh": 300 + 10 * times.hour}).to_csv(index=False), "grid.csv")
    api = serve(SITE.format("texas").replace('carbon = "synthetic:texas"', 'carbon = "grid.csv"'))
    page = visit(api.base_url)
    assert "stale" not in page.inner_text("body")

    api.put("/v1/clock", json={"now": (NOW + pd.Timedelta(hours=6)).isoformat()})
    next_minute(page)
    expect(page.locator("#notices")).to_contain_text("texas: carbon is stale: its last data is from Mon 5 Jun 1")
    press(page, "Recommend")
    expect(page.locator("#answer .reason")).to_contain_text(re.compile("Run at texas now.*is stale"))


def test_what_ifs_and_cooling_advice_have_a_verdict(api, visit):
    page = visit(api.base_url)
    fill(page, "For the next, h", "2")
    fill(page, "GPU load, %", "100")
    fill(page, "GPU cap, W", "400")
    press(page, "Try it")
    expect(page.locator("#outcome .reason")).to_contain_text(re.compile(r"^Safe: .*It saves .* less work"))

    fill(page, "Units that fail", "utility, generator:all")
    press(page, "Try it")
    expect(page.locator("#outcome .reason")).to_contain_text("Not safe: servers are down")

    press(page, "Advise on cooling")
    expect(page.locator("#outcome .reason")).to_have_text(api.get("/v1/sites/texas/cooling").json()["verdict"])
    assert "tower fans" in page.inner_text("#outcome") and "_" not in page.inner_text("#outcome")


def test_the_power_limit_and_the_queues_advice(serve, visit):
    api = serve(TWO_SITES + '[[power_limits]]\nkw = 60\nat = "1970-01-01"\nsite = "germany"')
    job = {"tres_per_job": "gres:gpu:8", "time_limit": 600, "name": "<b>x</b>", "start_time": NOW.timestamp() - 600}
    jobs = [job | {"job_id": at, "job_state": "RUNNING" if at < 8 else "PENDING"} for at in range(12)]
    api.put("/v1/sites/germany/occupancy", json={"jobs": jobs})
    page = visit(api.base_url)

    expect(page.locator("#sites section").last).to_contain_text("Power limit: 60 kW")
    expect(page.locator("#plan .reason")).to_contain_text("holds the limit of 60 kW")
    assert sorted(through_pages(page, "queue", "Job", 12)) == sorted(f"{at} <b>x</b>" for at in range(12))

    fill(page, "Grid request, kW", "50")
    fill(page, "From", "12:00")
    press(page, "Plan")
    expect(page.locator("#plan")).to_contain_text(re.compile("50 kW is met.*from Mon 5 Jun 12:00 to Mon 5 Jun 13:00"))


def test_congestion_shows_only_at_a_site_with_a_fabric(serve, visit):
    fabric = '8, "racks.nodes" = "n[1-8]", "network.fabric" = { servers_per_leaf = 4, leaf_oversubscription = 4 } }'
    api = serve(SITE.format("texas").replace("8 }", fabric) + SITE.format("germany"))
    job = {"tres_per_job": "gres:gpu:16", "time_limit": 600, "job_state": "RUNNING", "user_name": "<b>ann</b>"}
    jobs = [job | {"job_id": at, "nodes": f"n[{at},{at + 4}]", "start_time": NOW.timestamp() - 600} for at in (1, 2)]
    for name in ("germany", "texas"):
        api.put(f"/v1/sites/{name}/occupancy", json={"jobs": jobs})
    page = visit(api.base_url, width=390)
    page.select_option("#request select", "texas")

    expect(page.locator("#congestion .reason")).to_contain_text("2 links will likely saturate, and 2 jobs slow down")
    expect(page.locator("#links tbody tr").first).to_contain_text(re.compile("leaf-1 to the spines.*now.*200%.*1, 2"))
    expect(page.locator("#slowed tbody tr").first).to_contain_text(re.compile("<b>ann</b>.*83%"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.select_option("#request select", "germany")
    expect(page.locator("#plan .reason")).to_be_visible()
    expect(page.locator("#congestion")).to_be_hidden()

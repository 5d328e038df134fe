"""A provider's carbon forecast. The site's own history is clean from 14:00, and the provider says 20:00."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pytest

from racktwin.errors import ConfigError, InputError
from racktwin.provenance import record, recording
from racktwin.telemetry import load_scenario
from racktwin.telemetry.forecasting.rolling import forecast_table
from tests.api.test_live_inputs import NOW, advisor, grid, start_hour

DAY = pd.Timedelta(days=1)


def forecast(clean_hour=20):
    return grid(NOW + DAY, clean_hour).tail(25)


@pytest.fixture(autouse=True)
def history(write):
    write(grid(NOW + 5 * DAY).to_csv(index=False), "grid.csv")


def test_a_file_takes_the_place_of_our_forecast_until_it_runs_out(write):
    write(forecast().to_csv(index=False), "ahead.csv")
    live = advisor(write, 'carbon = "grid.csv"\ncarbon_forecast = "ahead.csv"')
    assert start_hour(live) in (20, 21) and not live.sites[0].forecast.is_stale(live.now_s)

    write(forecast(clean_hour=11).to_csv(index=False) + "\n", "ahead.csv")
    live.refresh(at_once=True)
    assert start_hour(live) in (11, 12)

    live.move_clock((NOW + 2 * DAY).timestamp())
    assert start_hour(live) in (14, 15) and live.sites[0].forecast.is_stale(live.now_s)


def test_an_archive_shows_the_service_and_the_envs_only_what_had_been_issued(write, tmp_path):
    hour = NOW.floor("h")
    issues = forecast().assign(issued=hour), forecast(clean_hour=11).assign(issued=hour + pd.Timedelta(minutes=30))
    write(pd.concat(issues).to_csv(index=False), "archive.csv")

    live = advisor(write, 'carbon = "grid.csv"\ncarbon_forecast = "archive.csv"')
    with recording([]):
        inputs = load_scenario(tmp_path / "live.toml", start=hour - pd.Timedelta(hours=1), days=1).only()[1]
        assert any(one["file"].endswith("archive.csv") for one in record()["inputs"])

    assert start_hour(live) in (20, 21)
    clean_hours = [
        (8 + at + row[:20].argmin()) % 24 for at, row in enumerate(forecast_table(inputs, "carbon_g_per_kwh")[:3])
    ]
    assert clean_hours == [14, 20, 11] and inputs.described()["carbon forecast"]["source"] == "archive.csv"


def test_a_feed_logs_in_for_each_read_and_may_fail(write, tmp_path, monkeypatch):
    tokens, replies = [], {"login": 200}
    rows = [{"datetime": time.isoformat(), "carbonIntensity": grams} for time, grams in forecast().to_numpy()]

    class Provider(BaseHTTPRequestHandler):
        """Each token is good for one request."""

        def do_GET(self):
            said, status, body = self.headers["Authorization"], 401, {}
            if self.path == "/login" and said == f"Basic {base64.b64encode(b'me:never-shown').decode()}":
                tokens.append(f"token-{len(tokens)}")
                status, body = replies["login"], {"token": tokens[-1]}
            elif self.path == "/forecast" and said == f"Bearer {tokens[-1]}":
                tokens[-1], status, body = "used", 200, {"forecast": rows}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    monkeypatch.setenv("GRID_LOGIN", "me:never-shown")
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        entry = f'{{ file = "{url}/forecast", token_url = "{url}/login", token_env = "GRID_LOGIN" }}'
        live = advisor(write, f'carbon = "grid.csv"\ncarbon_forecast = {entry}')
        live.refresh(at_once=True)
        feed = live.sites[0].forecast
        assert tokens == ["used"] * 2 and feed.error is None

        replies["login"] = 403
        live.refresh(at_once=True)
        assert "/login: the server answered 403" in feed.error and "never-shown" not in feed.error
        assert start_hour(live) in (20, 21)
        server.shutdown()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (forecast().rename(columns={"carbon_g_per_kwh": "moer g/kWh"}).to_csv(index=False), "is marginal"),
        ("issued,time\n2023-06-05T09:00Z,2023-06-05T10:00Z\n", "Add carbon_g_per_kwh"),
        ("issued,time,carbon_g_per_kwh\nsoon,2023-06-05T10:00Z,5\n", "Write ISO times"),
    ],
    ids=["another basis", "a missing column", "no time"],
)
def test_a_forecast_that_cannot_be_used_is_refused(write, text, words):
    write(text, "ahead.csv")

    with pytest.raises(InputError, match=words):
        advisor(write, 'carbon = "grid.csv"\ncarbon_forecast = "ahead.csv"')


def test_a_login_needs_its_password(write):
    with pytest.raises(ConfigError, match="token_url needs token_env"):
        advisor(write, 'carbon_forecast = { file = "ahead.csv", token_url = "http://127.0.0.1:1/login" }')

"""The flexibility tables in docs/results.md, and the shipped policy: train on 2022 and score on 2023, in three markets.

    RACKTWIN_DATA=... python benchmarks/flexibility.py [--ship]

It takes about half an hour on two cores. Each part is kept in runs/flexibility as it ends, so a second call goes on
where the first stopped. `--ship` copies the Texan agent into the package. The data folder holds
price/ZONE_electricity_prices_YEAR.csv and weather/open-meteo_ZONE_YEAR.json. The jobs are synthetic.
"""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import sys
import time
from dataclasses import replace

import numpy as np
from agents import ROOT, kept
from dispatch import lead_text
from joblib import Parallel, delayed
from real_sites import DATA
from results_page import write_tables

from racktwin.agents import evaluate, load_policy, rival, save_policy, train, tune
from racktwin.agents.rl.policy_io import SHIPPED
from racktwin.envs import load_task
from racktwin.report.tables import number

RUNS = ROOT / "runs/flexibility"
MARKETS = {"Texas": ("US-TEX-ERCO", None), "Germany": ("DE-LU", "Europe/Berlin"), "PJM": ("US-MIDA-PJM", "UTC")}
COLUMNS = {
    "Objective": ("objective", ",.0f"),
    "Bill saved": ("bill_saving", ".1%"),
    "Peak, kW": ("peak_grid_kw", ",.0f"),
    "Completion time": ("completion_change", "+.0%"),
    "Longest wait, h": ("longest_wait_h", ".0f"),
    "Of the battery's bound": ("share_of_bound", ".0%"),
}


def load(market, part):
    (zone, tz), year = MARKETS[market], 2022 if part == "train" else 2023
    prices = [DATA / f"price/{zone}_electricity_prices_{one}.csv" for one in range(2022, year + 1)]
    files = {"price": prices, "weather": DATA / f"weather/open-meteo_{zone}_{year}.json", "tz": tz}
    return load_task("flexibility", None, part, start=f"{year}-01-02", days=362, seed=year - 2022, **files)


def tuned(market):
    def make():
        began = time.process_time()
        return {"rivals": tune(*load(market, "train")), "seconds": time.process_time() - began}

    (RUNS / market).mkdir(parents=True, exist_ok=True)
    return kept(RUNS / market / "rivals.json", make)


def trained(market):
    def make():
        rivals, began = tuned(market)["rivals"], time.process_time()
        save_policy(train(*load(market, "train"), algorithm="es", rivals=rivals), RUNS / market / "agent")
        return {"seconds": time.process_time() - began}

    return kept(RUNS / market / "agent.json", make)


def _scores(market, task, period, kinds):
    trained(market)
    policies = [rival(task, tuned(market)["rivals"], kind) for kind in kinds]
    policies.append(load_policy(RUNS / market / "agent", task))
    return evaluate(task, period, policies, episodes=12).summary["policies"]


def scored(market):
    kinds = ("constant", "rule", "optimiser")
    return kept(RUNS / market / "scores.json", lambda: _scores(market, *load(market, "test"), kinds))


def prices_alone(market):
    """The same controllers with no demand charge and no requests, where the battery can only buy and sell."""

    def make():
        task, period = load(market, "test")
        outside = period.outside.copy()
        outside["limit_kw"] = np.inf
        tariff = period.tariff.model_copy(update={"demand_per_kw_month": 0.0})
        return _scores(market, task, replace(period, outside=outside, tariff=tariff), ("rule", "optimiser"))

    return kept(RUNS / market / "prices alone.json", make)


def rows():
    for market in MARKETS:
        *others, agent = policies = scored(market)
        alone = {one["kind"]: one["share_of_bound"] for one in prices_alone(market)[1:]}
        for at, one in enumerate(policies):
            figures = [number(one[key], spec) for key, spec in COLUMNS.values()]
            leads = [lead_text([one], other).rpartition(" (")[0] if one is agent else "" for other in others[2:]]
            name = "**the agent**" if one is agent else one["name"]
            yield [market * (not at), name, *figures, number(alone.get(one["kind"]), ".0%"), *leads]


def main():
    with Parallel(int(os.environ.get("WORKERS", os.cpu_count())), batch_size=1, verbose=20) as parallel:
        for part in (scored, prices_alone):
            parallel(delayed(part)(market) for market in MARKETS)
    head = ["Market", "Policy", *COLUMNS, "With prices alone", "Lead over the rule", "Over MPC"]
    write_tables(__file__, {"scores": (head, rows())})
    for market in MARKETS:
        print(
            f"{market}: {(tuned(market)['seconds'] + trained(market)['seconds']) / 60:.0f} minutes of one core to train"
        )
    if "--ship" in sys.argv:
        task = load("Texas", "test")[0]
        save_policy(load_policy(RUNS / "Texas/agent", task), SHIPPED / f"flexibility-{task.title}")


if __name__ == "__main__":
    main()

"""Inputs that `dataclasses.replace` has changed give the same result as built ones, or an `InputError`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from racktwin.errors import InputError
from racktwin.twin import Inputs, simulate
from tests.helpers import job_table, small_site

JOBS = job_table(*[(100 * (n // 3), 900 + 70 * n, 1 + n % 16) for n in range(30)])


@pytest.fixture(scope="module")
def inputs():
    return Inputs.build(0.25, jobs=JOBS, dry_bulb_c=np.linspace(16, 30, 72))


def with_value(outside, name, value):
    changed = outside.copy()
    changed[name][5] = value
    return changed


def read_only(outside):
    copy = outside.copy()
    copy.flags.writeable = False
    return copy


SAME = {
    "shuffled": lambda i: {"jobs": i.jobs.sample(frac=1, random_state=1)},
    "bare": lambda i: {"jobs": JOBS},
    "objects": lambda i: {"jobs": i.jobs.astype(object)},
    "nullable": lambda i: {"jobs": i.jobs.convert_dtypes()},
    "labelled rows": lambda i: {"jobs": i.jobs.set_axis([f"row {n}" for n in range(30)])},
    "strided": lambda i: {"outside": np.repeat(i.outside, 2)[::2]},
    "read-only": lambda i: {"outside": read_only(i.outside)},
    "other order": lambda i: {"outside": pd.DataFrame(i.outside).iloc[:, ::-1].to_records(index=False)},
    "start as text": lambda i: {"start": "2023-01-01"},
}


@pytest.mark.parametrize("change", SAME.values(), ids=SAME)
def test_the_same_inputs_in_another_form_give_the_same_run(inputs, change):
    changed, built = (simulate(small_site(), one) for one in (replace(inputs, **change(inputs)), inputs))

    assert changed.summary == built.summary and changed.jobs["end"].equals(built.jobs["end"])


@pytest.mark.parametrize("value", [np.nan, np.inf, -1e300, None, "many", pd.Timedelta(hours=1)], ids=str)
@pytest.mark.parametrize("name", ["submit_s", "duration_s", "gpus", "limit_s", "gpu_util", "kind"])
def test_a_wrong_value_of_a_job_is_refused(inputs, name, value):
    jobs = inputs.jobs.astype({name: object})
    jobs.loc[7, name] = value

    with pytest.raises(InputError, match=name):
        replace(inputs, jobs=jobs)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("name", Inputs.build(1).outside.dtype.names)
def test_a_wrong_value_of_a_series_is_refused(inputs, name, value):
    with pytest.raises(InputError, match=f"{name} .* cell 5"):
        replace(inputs, outside=with_value(inputs.outside, name, value))


WRONG = {
    "short": lambda i: {"outside": i.outside[:10]},
    "empty": lambda i: {"outside": i.outside[:0]},
    "two axes": lambda i: {"outside": i.outside[None]},
    "no records": lambda i: {"outside": np.zeros(72)},
    "load beside jobs": lambda i: {"outside": Inputs.build(0.25, it_load=0.5).outside},
    "load in one cell": lambda i: {"outside": with_value(i.outside, "it_load", 0.5)},
    "longer run": lambda i: {"duration_s": 1e6},
    "no cell": lambda i: {"cell_s": 0.0},
    "NaN wait": lambda i: {"flexible_wait_s": np.nan},
    "no table": lambda i: {"jobs": None},
    "no column": lambda i: {"jobs": i.jobs.drop(columns="gpus")},
    "fault as text": lambda i: {"faults": ("ups",)},
}


@pytest.mark.parametrize("change", WRONG.values(), ids=WRONG)
def test_a_wrong_shape_is_refused(inputs, change):
    with pytest.raises(InputError):
        replace(inputs, **change(inputs))


@pytest.mark.parametrize("value", [np.nan, 1e4])
def test_jobs_changed_in_place_are_refused(value):
    inputs = Inputs.build(0.25, jobs=JOBS)
    inputs.jobs.loc[3, "submit_s"] = value

    with pytest.raises(InputError):
        simulate(small_site(), inputs)

import numpy as np

from racktwin.wording import counted


def test_a_noun_agrees_with_its_number_as_that_is_printed():
    assert [counted(count, "job") for count in (0, 1, np.int64(1_200_000))] == ["0 jobs", "1 job", "1,200,000 jobs"]
    assert [counted(days, "day") for days in (0.5, 1.0, 1000.0)] == ["0.5 days", "1 day", "1,000 days"]
    assert counted(1.001, "day", spec=".3g") == "1 day"
    assert [counted(count, "job is", "jobs are") for count in (1, 2)] == ["1 job is", "2 jobs are"]

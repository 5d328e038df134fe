import json
import math

import pytest

from racktwin.api.advice import _written


@pytest.mark.parametrize("figure", [math.nan, math.inf, -math.inf])
def test_a_figure_that_is_no_number_is_an_error(figure):
    with pytest.raises(ValueError, match="JSON"):
        _written({"cost": figure}, 200)


@pytest.mark.parametrize("name", ["NaN", "Infinity", "é"])
def test_any_name_is_kept(name):
    response = _written({"name": name}, 409)

    assert (response.status_code, json.loads(response.body)) == (409, {"name": name})

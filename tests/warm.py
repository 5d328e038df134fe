"""What the process that commands are forked from does once: the imports that each would spend seconds on."""

import gc
import importlib

import numba.core.registry
import pandas as pd

from racktwin.report.plots import Panel, time_plot

_SLOW = (
    "racktwin.cli racktwin.studies.demo racktwin.api stable_baselines3 torch._dynamo skl2onnx scipy.stats "
    "scipy.optimize pytest"
)

for name in _SLOW.split():
    importlib.import_module(name)
# Numba and Plotly import most of themselves at their first use.
numba.core.registry.cpu_target.target_context.refresh()
time_plot(pd.DataFrame({"x": [0.0], "y": [0.0]}), [Panel("", {"": "y"})], "x").to_html(include_plotlyjs=False)
# A collection in a fork would copy every page of all this.
gc.freeze()

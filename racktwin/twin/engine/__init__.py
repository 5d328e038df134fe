"""The compiled engine. `step` is the way in; `state` says what a world is made of."""

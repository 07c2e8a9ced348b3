"""Fit a frame's settings to labelled readings, and measure how well settings decide on them.

`methods.fit` is `dsfusion fit`. It takes `samples`, drops `sentinels`, finds each source's
`timing`, fits the `additive` model to `training_rows`, and adds `frame_settings` and `health`.

`evaluation.evaluate` is `dsfusion evaluate`. It runs a `simulation` of the service, with and
without `faults`, and counts the results by `scoring`.
"""

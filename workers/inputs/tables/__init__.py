"""Tables as people and tools really save them.

`table.Table` finds a file's layout and splits its rows. `reports` streams them for `replay` and
`publish`, and `labelled` reads them whole for `fit` and `evaluate`. The sniffers of `csv` and
DuckDB are not used: they misread titles, rows of units and joined files.
"""

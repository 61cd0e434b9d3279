"""Rows and formulas become checked arrays. No other code knows dtypes, formulaic or patsy.

`build.build_study` runs these stages. So do `stack`, for a trial's frames, and `partitions`.

1. `frames.Frame` gives access to the caller's table.
2. `formulas.parse_pair` parses and checks the formulas, without reading a row.
3. `rows.screen` reads the columns and finds the usable rows, which `arrange` copies and sorts.
4. `model_frame.ModelFrame` has the engine evaluate each factor and build each model matrix.
5. `build.study_of` puts the models and the options together as a `Study`.
"""

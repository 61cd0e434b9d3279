"""Rows and formulas become checked arrays. No other code knows dtypes, formulaic or patsy.

`build_study` runs these stages, and so does `build_stack`, for several frames and no environments:

1. `Frame` gives access to the caller's table.
2. `parse_formula` and `parse_pair` parse and check formulas, without reading rows.
3. `read_columns` cleans the columns that they use.
4. `complete_rows` makes one mask of missing values, and `Table.take` copies what is left.
5. `Evaluator` learns a `Coding` of levels and transforms, or is given one, and builds each `Model`.
"""

from mechtest.design.build import build_outcome_study, build_study
from mechtest.design.effects import terms_at
from mechtest.design.engines import EngineName
from mechtest.design.evaluation import Evaluator
from mechtest.design.factors import Coding
from mechtest.design.formulas import Formula, parse_formula, parse_pair
from mechtest.design.frames import Frame
from mechtest.design.rows import Table, complete_rows, read_columns
from mechtest.design.scope import Context, caller_context
from mechtest.design.stack import Stack, build_stack
from mechtest.design.study import Model, Study, Term, Variable

__all__ = [
    "Coding",
    "Context",
    "EngineName",
    "Evaluator",
    "Formula",
    "Frame",
    "Model",
    "Stack",
    "Study",
    "Table",
    "Term",
    "Variable",
    "build_outcome_study",
    "build_stack",
    "build_study",
    "caller_context",
    "complete_rows",
    "parse_formula",
    "parse_pair",
    "read_columns",
    "terms_at",
]

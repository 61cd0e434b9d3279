"""A Dask DataFrame seen as one study, without its rows leaving the workers.

1. `Request` holds the formulas and column names. `trace` proves, before any row is read, that
   each expression works row by row once a few pooled statistics are known.
2. `take_census` reads every partition once, for levels, labels and counts of lost rows.
3. `learn_coding` reads again for those statistics, and for the levels of expressions.
4. `Partitions` then turns any partition into a `Study` with the pooled coding and labels.

Only `reads` imports Dask, and only a Dask DataFrame leads here.
"""

from mechtest.design.partitions.studies import Partitions, open_partitions

__all__ = ["Partitions", "open_partitions"]

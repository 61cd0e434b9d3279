"""The test of the hierarchical graph independence constraint (HGIC)."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from mechtest.arrays import Floats, Seed
from mechtest.conditional.options import count_flips, refuse_unhonoured
from mechtest.conditional.ordering import shuffled_rows
from mechtest.conditional.pairs import (
    Combination,
    combine_rounds,
    kernel_rounds,
    pair_rows,
    pearson_rounds,
)
from mechtest.conditional.products import MAX_GROUPS
from mechtest.conditional.results import HgicResult
from mechtest.design.build import build_study
from mechtest.design.engines import EngineName
from mechtest.design.expressions import caller_context
from mechtest.design.rows import RowOptions
from mechtest.design.study import Study, Term
from mechtest.errors import DataError, OptionError, check_choice
from mechtest.glm.linalg import independent_columns
from mechtest.kernels import standardise
from mechtest.options import Options
from mechtest.report.progress import track
from mechtest.resampling import signs, tail_share

HgicTest: TypeAlias = Literal["pearson", "kernel"]

_DEFAULT_RESAMPLES = 999
# Fisher's sum is the more powerful, but it also adds up any small bias of the kernel regressions.
_DEFAULT_COMBINATION: dict[str, Combination] = {"pearson": "fisher", "kernel": "tippett"}
_FEWEST_ENVS = 10
_ENVS_PER_COLUMN = 2


def hgic(
    formula_a: str,
    formula_y: str,
    data: Any,
    env: Any,
    *,
    test: HgicTest = "pearson",
    combine: Combination | None = None,
    max_pairs: int | None = None,
    n_resamples: int | None = None,
    alpha: float = 0.05,
    rng: Seed = 0,
    offset: Any = None,
    exposure: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    cluster: Any = None,
    engine: EngineName = "formulaic",
    progress: bool | None = None,
) -> HgicResult:
    """Test for hidden confounding on pairs of rows from the same environment.

    Take rows i and j from each environment. With independent mechanisms and no hidden
    confounding, A_j is independent of Y_i across environments, given A_i, X_i and X_j. That is
    tested on one random set of disjoint pairs after another, for as long as enough environments
    have rows left: at least 10, and at least twice the number of columns conditioned on.

    The rounds share their environments, so their p-values are dependent. The combined statistic
    is therefore referred to its values when each environment's sign is flipped in every round.

    Parameters
    ----------
    formula_a, formula_y, data, env, engine
        As in `mechtest.fit`.
    test : {"pearson", "kernel"}
        ``"pearson"`` is the partial correlation given the formulas' terms. ``"kernel"`` is KCI,
        for which the formulas only name the variables.
    combine : {"fisher", "tippett", "stouffer"}, optional
        How the rounds' p-values are combined. By default Fisher's method for ``"pearson"``, and
        Tippett's for ``"kernel"``.
    max_pairs : int, optional
        The most pairs to take from one environment. 1 gives the single-pair test.
    n_resamples : int, optional
        The number of sign flips; 999 by default.
    alpha : float
        The level of the test.
    rng : int, Generator, SeedSequence or None
        The source of the pairing and of the sign flips.
    offset, exposure, weights, freq_weights, cluster
        Refused: the test is for independent rows of equal weight.
    progress : bool, optional
        Whether to show a bar. By default one appears after two seconds, in a terminal or notebook.

    Returns
    -------
    HgicResult

    Examples
    --------
    >>> import mechtest
    >>> from mechtest import simulate
    >>> study = simulate.polynomial(confounded=True, n_envs=100)
    >>> mechtest.hgic("A ~ X1", "Y ~ A + X1", study.data, "env").falsified
    True

    References
    ----------
    Karlsson and Krijthe (2023), and (2025), appendix D.4.
    """
    rows = RowOptions(
        env, weights, freq_weights, cluster, offset, exposure, engine, caller_context()
    )
    options = Options(rows, n_resamples=n_resamples, alpha=alpha, rng=rng, progress=progress)
    study = build_study(formula_a, formula_y, data, options.rows)
    return run_hgic(study, options, test, combine, max_pairs)


def run_hgic(
    study: Study,
    options: Options,
    test: HgicTest,
    combine: Combination | None = None,
    max_pairs: int | None = None,
) -> HgicResult:
    """`hgic` on a study that is already built."""
    check_choice("test", test, get_args(HgicTest))
    combine = _DEFAULT_COMBINATION[test] if combine is None else combine
    check_choice("combine", combine, get_args(Combination))
    if max_pairs is not None and not (isinstance(max_pairs, Integral) and max_pairs >= 1):
        raise OptionError(f"max_pairs must be a whole number of at least 1; got {max_pairs!r}.")
    n_flips, rng = count_flips(options, _DEFAULT_RESAMPLES), options.generator
    refuse_unhonoured(study, "HGIC")

    treatment, outcome = study.treatment, study.outcome
    variables = tuple(dict.fromkeys([*outcome.variables, *treatment.variables]))
    if test == "pearson":
        if len(treatment.response.levels) > 2:
            raise DataError(
                f"The treatment {treatment.response.name} has more than two categories, so it has "
                "no Pearson correlation. Use test='kernel'."
            )
        columns = _columns([*outcome.terms, *treatment.terms]), _columns(treatment.terms)
        width = columns[0].shape[1] + columns[1].shape[1]
    else:
        width = sum(max(len(v.levels) - 1, 1) for v in (*variables, *treatment.variables))
    min_envs = _envs_needed(study, width)

    rows, places = shuffled_rows([outcome.response, *variables], study.env, rng)
    batches = pair_rows(rows, study.env, places, min_envs, max_pairs)
    n_envs = batches[0].shape[2]
    if test == "pearson":
        y, a = standardise(outcome.response.values), standardise(treatment.response.values)
        tested = pearson_rounds(batches, y, a, columns, signs(rng, n_flips, n_envs).astype(float))
    else:
        rounds = [pairs for batch in batches for pairs in batch.swapaxes(0, 1)]
        tested = kernel_rounds(
            track(rounds, total=len(rounds), label="Rounds", progress=options.progress),
            outcome.response,
            treatment.response,
            (variables, treatment.variables),
            signs(rng, n_flips, min(n_envs, MAX_GROUPS)).astype(float),
        )
    combined = combine_rounds(tested, combine)
    if combined is None:
        raise DataError(
            "In every round of pairs, the outcome or the treatment is constant or is determined "
            "by the covariates, so nothing is left to test. Use mechtest.fit."
        )

    extremity = -combined.statistics if combine == "tippett" else combined.statistics
    nobs, paired = 2 * int(combined.n_envs.sum()), sum(batch.size for batch in batches)
    unused = {"not paired": len(rows) - paired, "round without variation": paired - nobs}
    table = pd.DataFrame({"n_envs": combined.n_envs, "pvalue": combined.pvalues})
    return HgicResult(
        method=f"HGIC ({test})",
        statistic=float(combined.statistics[0]),
        pvalue=float(tail_share(extremity[0], extremity[1:])),
        null_distribution=combined.statistics[1:],
        alpha=options.alpha,
        nobs=nobs,
        lost={**study.lost, **{cause: count for cause, count in unused.items() if count}},
        notes=study.notes,
        test=test,
        combine=combine,
        formula_a=treatment.formula,
        formula_y=outcome.formula,
        env=study.env_name,
        n_envs=int(combined.n_envs[0]),
        rounds=table.rename_axis("round"),
        pvalue_if_independent=combined.pvalue_if_independent,
    )


def _columns(terms: Iterable[Term]) -> Floats:
    """Uncorrelated, standardised columns that, with a constant, span the terms."""
    columns = standardise(np.array([term.values for term in dict.fromkeys(terms)]).T)
    if not columns.any():
        return columns[:, :0]
    kept, factor = independent_columns(columns)
    return columns[:, kept] @ (np.linalg.inv(factor) * np.sqrt(len(columns)))


def _envs_needed(study: Study, width: int) -> int:
    """The fewest environments in a round, if the study has that many with a pair."""
    needed = max(_FEWEST_ENVS, _ENVS_PER_COLUMN * (width + 1))
    available = np.count_nonzero(study.sizes >= 2)
    if available < needed:
        raise DataError(
            f"With these formulas HGIC needs {needed} environments of two or more rows, and there "
            f"are {available}. mechtest.fit and mechtest.transportability need fewer."
        )
    return needed

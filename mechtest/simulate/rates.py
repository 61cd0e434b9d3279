"""How often a test rejects, over many simulated studies."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from mechtest.arrays import Floats, Seed
from mechtest.errors import MechtestError, MechtestWarning, OptionError
from mechtest.report.progress import track
from mechtest.simulate.studies import check_counts


@dataclass(frozen=True, eq=False, repr=False)
class RejectionRate:
    """The share of simulated studies that a test rejected.

    Attributes
    ----------
    rate : float
        The share with a p-value of at most ``alpha``.
    low, high : float
        Its exact (Clopper-Pearson) 95% interval, which reflects the number of studies.
    alpha : float
        The level of the test.
    pvalues : ndarray
        The p-value of each study.
    """

    rate: float
    low: float
    high: float
    alpha: float
    pvalues: Floats

    def __repr__(self) -> str:
        return (
            f"<RejectionRate {self.rate:.3f} (95% interval {self.low:.3f} to {self.high:.3f}) "
            f"at level {self.alpha:g} in {len(self.pvalues):,} studies>"
        )


def rejection_rate(
    generator: Callable[..., Any],
    test: Callable[..., Any] | None = None,
    *,
    n_studies: int = 1000,
    alpha: float = 0.05,
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool | None = None,
) -> RejectionRate:
    """Measure a test's size, on studies without confounding, or its power, on studies with it.

    Parameters
    ----------
    generator : callable
        Called as ``generator(rng=seed)`` for each study. Fix its other options with
        `functools.partial`.
    test : callable, optional
        Called as ``test(study, rng=seed)``, with another seed. It returns a result or a
        p-value. The default is `mechtest.fit`; for other options of that, pass for example
        ``partial(SimulatedStudy.fit, method="mint")``.
    n_studies : int
        How many studies to simulate. A longer run starts with the studies of a shorter one.
    alpha : float
        The level of the test.
    rng : int, Generator, SeedSequence or None
        The source of every seed.
    n_jobs : int, optional
        The number of processes, as in joblib. It does not change the answer.
    progress : bool, optional
        Whether to show a bar. By default one appears after two seconds, in a terminal or notebook.

    Returns
    -------
    RejectionRate

    Notes
    -----
    The test's own warnings are silenced. An error stops the run, since a rate that left out
    the hard studies would mislead; it carries the seed of the study that caused it.

    Examples
    --------
    >>> from functools import partial
    >>> from mechtest import simulate
    >>> confounded = partial(simulate.cohort, confounded=True, n_envs=15)
    >>> power = simulate.rejection_rate(confounded, n_studies=10)
    """
    from joblib import Parallel, delayed

    check_counts(n_studies=n_studies)
    if not 0 < alpha < 1:
        raise OptionError(f"alpha must be between 0 and 1, not {alpha!r}.")
    seeds = np.random.default_rng(rng).integers(2**63, size=(n_studies, 2)).tolist()
    jobs = (delayed(_pvalue)(generator, test, *pair) for pair in seeds)
    finished = Parallel(n_jobs=n_jobs, return_as="generator")(jobs)
    pvalues = np.array(list(track(finished, total=n_studies, label="Studies", progress=progress)))
    pvalues.flags.writeable = False
    rejected = int((pvalues <= alpha).sum())
    passed = n_studies - rejected
    low = betaincinv(rejected, passed + 1, 0.025) if rejected else 0.0
    high = betaincinv(rejected + 1, passed, 0.975) if passed else 1.0
    return RejectionRate(rejected / n_studies, float(low), float(high), alpha, pvalues)


def _pvalue(
    generator: Callable[..., Any], test: Callable[..., Any] | None, study_seed: int, test_seed: int
) -> float:
    study = generator(rng=study_seed)
    try:
        with warnings.catch_warnings(action="ignore", category=MechtestWarning):
            result = study.fit(rng=test_seed) if test is None else test(study, rng=test_seed)
        pvalue = float(getattr(result, "pvalue", result))
        if not 0 <= pvalue <= 1:
            raise MechtestError(f"The test gave {pvalue}, which is not a p-value.")
    except Exception as error:
        error.add_note(f"The study was simulated with rng={study_seed}.")
        raise
    return pvalue

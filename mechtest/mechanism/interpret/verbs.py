"""The questions that a result answers beyond its p-value."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, overload

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.design.checks import check_size
from mechtest.errors import OptionError, check_flag
from mechtest.mechanism.interpret.bias import Bias
from mechtest.mechanism.interpret.findings import Findings
from mechtest.mechanism.interpret.power import Design
from mechtest.resampling import check_alpha

_MOST_BIASES = 1000


class Interpretable(ABC):
    """Each verb gives the same answer on every call, or an OptionError that says why it cannot."""

    alpha: float

    @property
    @abstractmethod
    def _findings(self) -> Findings: ...

    def bias(self, *, use_rates: bool = False, alpha: float | None = None) -> Bias:
        """The bias in the treatment's effect that the pattern between environments implies.

        The usual estimate compares people within environments. Its bias is how far it lies from
        the effect seen by comparing environments whose treatment depends more on a covariate
        with those where it depends less. That assumes that environments which favour a kind of
        person for treatment do not otherwise do better or worse with that kind.

        Parameters
        ----------
        use_rates : bool
            Also compare environments that treat more with those that treat less. The interval is
            narrower, but wrong if the environments' hidden case mix differs.
        alpha : float, optional
            One less the interval's coverage. By default, the level of the test.

        Returns
        -------
        Bias
            With ``estimate``, ``low``, ``high`` and ``usual``, on the scale of the outcome
            model's linear predictor, for one unit of treatment.

        Examples
        --------
        >>> import mechtest
        >>> bias = mechtest.simulate.cohort(confounded=True).fit().bias()
        >>> bias.low > 0
        True
        """
        check_flag("use_rates", use_rates)
        level = self.alpha if alpha is None else check_alpha(alpha)
        return self._findings.bias(bool(use_rates), level)

    @overload
    def power(
        self, bias: float, *, n_envs: int | None = None, progress: bool | None = None
    ) -> float: ...

    @overload
    def power(
        self,
        bias: Sequence[float] | Floats,
        *,
        n_envs: int | None = None,
        progress: bool | None = None,
    ) -> Floats: ...

    def power(
        self, bias: Any, *, n_envs: int | None = None, progress: bool | None = None
    ) -> float | Floats:
        """The chance that a study of this design would detect a bias of the given size.

        The study's own confounding is taken out first, so this is not "observed power". It is
        the share of 1,000 simulated studies that the test rejects.

        Parameters
        ----------
        bias : float or list of float
            In the units of `bias`. The sign does not matter.
        n_envs : int, optional
            Plan a study with this many environments like the present ones.
        progress : bool, optional
            Show or hide the progress bar.

        Returns
        -------
        float, or an array with one for each bias
        """
        sizes = np.asarray(bias, dtype=object)
        numbers = all(isinstance(size, Real) and abs(float(size)) < np.inf for size in sizes.flat)
        if sizes.ndim > 1 or not numbers or sizes.size > _MOST_BIASES:
            raise OptionError(
                f"bias must be a finite number, or a list of up to {_MOST_BIASES:,}; got {bias!r}."
            )
        progress = self._findings.progress(progress)
        rates = self._design(n_envs).power(sizes.astype(float).ravel(), self.alpha, progress)
        return rates if sizes.ndim else float(rates[0])

    def detectable_bias(
        self, power: float = 0.8, *, n_envs: int | None = None, progress: bool | None = None
    ) -> float:
        """The smallest bias that a study of this design detects with the given chance.

        Parameters
        ----------
        power : float
            Above the level of the test, and below 1.
        n_envs, progress
            As in `power`.

        Returns
        -------
        float
            In the units of `bias`. Infinite if no bias would be detected that often.
        """
        if not isinstance(power, Real) or not self.alpha < power < 1:
            raise OptionError(
                f"power must lie between the test's level, {self.alpha:g}, and 1; got {power!r}."
            )
        return self._design(n_envs).detectable(power, self.alpha, self._findings.progress(progress))

    def _design(self, n_envs: int | None) -> Design:
        design = self._findings.design()
        if n_envs is None:
            return design
        if not isinstance(n_envs, Integral) or n_envs < 2:
            raise OptionError(f"n_envs must be a whole number of at least 2; got {n_envs!r}.")
        check_size(n_envs, len(design.covariance))
        return design.resized(int(n_envs))

    @property
    def pairs(self) -> pd.DataFrame:
        """Each treatment term against each outcome term, the strongest pair first.

        ``correlation`` is that of their coefficients across environments, with imprecise ones
        counting less; ``z`` is its standardised size; and ``pvalue`` allows for having looked at
        every pair. An intercept is read at the average row.
        """
        return self._findings.pairs().copy()

    def leave_one_out(self, *, progress: bool | None = None) -> pd.DataFrame:
        """The test without each environment in turn.

        Parameters
        ----------
        progress : bool, optional
            Show or hide the progress bar.

        Returns
        -------
        DataFrame
            ``rows``, ``pvalue``, ``falsified`` and ``refitted``, indexed by the environment left
            out. In a large study only the most influential are refitted, and the other p-values
            are approximate.
        """
        return self._findings.leave_one_out(progress).copy()

    def check_shape(self) -> pd.DataFrame:
        """Whether a formula misses a variable's curve, or the interaction of two variables.

        Returns
        -------
        DataFrame
            ``model``, ``variables``, the chi-squared ``statistic`` and its ``df``, and a
            ``pvalue`` that allows for every row of the table. The strongest comes first.
        """
        return self._findings.curves().copy()

    def _findings_record(self) -> dict[str, Any]:
        verbs: dict[str, Callable[[], object]] = {
            "bias": self.bias,
            "pairs": self._findings.pairs,
            "leave_one_out": self._findings.leave_one_out,
            "shape": self._findings.curves,
        }
        record: dict[str, Any] = dict.fromkeys(verbs)
        unavailable = {}
        for name, verb in verbs.items():
            try:
                record[name] = verb()
            except OptionError as error:
                unavailable[name] = str(error)
        return {**record, "unavailable": unavailable}

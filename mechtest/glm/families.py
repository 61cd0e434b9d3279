"""A response's distribution and link: choosing one, and its part in a scoring step."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from scipy.special import expit, logit

from mechtest.arrays import Bools, Floats
from mechtest.design.study import Descriptives, Variable
from mechtest.errors import DataError, OptionError

if TYPE_CHECKING:
    from statsmodels.genmod.families import Family as StatsmodelsFamily

FamilyLike: TypeAlias = "str | StatsmodelsFamily | None"

# Each name's statsmodels family and link. To offer another, add a line.
NAMES = {
    "gaussian": ("Gaussian", "Identity"),
    "logit": ("Binomial", "Logit"),
    "binomial": ("Binomial", "Logit"),
    "probit": ("Binomial", "Probit"),
    "cloglog": ("Binomial", "CLogLog"),
    "log-binomial": ("Binomial", "Log"),
    "log-gaussian": ("Gaussian", "Log"),
    "poisson": ("Poisson", "Log"),
    "negative-binomial": ("NegativeBinomial", "Log"),
    "gamma": ("Gamma", "Log"),
}

# A step may move a row's log mean, or log odds, this far. Full steps diverge on rare events.
MAX_STEP = 2.0
_EDGE = 1e-12


@dataclass(frozen=True)
class Family:
    """A statsmodels family, and whether its dispersion is estimated or fixed at 1.

    ``distribution`` and ``link_class`` are the names of statsmodels' classes. ``given`` is the
    caller's own instance, if there is one.
    """

    distribution: str
    link_class: str
    free_dispersion: bool = True
    given: Any = None

    @cached_property
    def model(self) -> Any:
        """Made on first use, which spares Gaussian and logit fits a slow import."""
        if self.given is not None:
            return self.given
        from statsmodels.genmod import families

        shape = {"alpha": 1.0} if self.distribution == "NegativeBinomial" else {}
        link = getattr(families.links, self.link_class)()
        return getattr(families, self.distribution)(link, **shape)

    @property
    def link(self) -> str:
        return self.link_class.lower()

    @property
    def is_linear(self) -> bool:
        return self.distribution == "Gaussian" and self.link == "identity"

    @property
    def is_binomial(self) -> bool:
        return self.distribution == "Binomial"

    @property
    def is_logit(self) -> bool:
        return self.is_binomial and self.link == "logit"

    def __str__(self) -> str:
        if self.distribution == "NegativeBinomial":  # say that its shape is not estimated
            return f"NegativeBinomial (alpha = {self.model.alpha:g}), {self.link} link"
        return "Gaussian" if self.is_linear else f"{self.distribution}, {self.link} link"

    def predictor(self, mean: float | Floats) -> Floats:
        """The linear predictor that gives this mean."""
        values = np.asarray(mean, dtype=float)
        if self.is_linear or self.is_logit:
            return values if self.is_linear else logit(np.clip(values, _EDGE, 1 - _EDGE))
        return np.asarray(self.model.link(values))

    def mean(self, predictor: Floats) -> Floats:
        """The mean at a linear predictor, kept inside the family's range."""
        if self.is_linear:
            return predictor
        with np.errstate(all="ignore"):
            mean = expit(predictor) if self.is_logit else self.model.link.inverse(predictor)
        if self.is_binomial:
            return np.clip(mean, _EDGE, 1 - _EDGE)
        return np.minimum(np.fmax(mean, 1e-50), 1e50)

    def allows(self, predictor: Floats) -> Bools:
        """Whether the mean is in the family's range, which links such as the identity can leave."""
        with np.errstate(all="ignore"):
            mean = self.model.link.inverse(predictor)
        return (mean >= 0) & (mean <= (1 if self.is_binomial else np.inf))

    def working(self, predictor: Floats, response: Floats) -> tuple[Floats, Floats]:
        """Each row's IRLS weight w and score; the working residual is the score over w."""
        if self.is_linear:
            return np.ones_like(predictor), response - predictor
        if self.is_logit:
            # The commonest case, and the bootstrap's inner loop: tanh is quicker than expit.
            centred = np.tanh(0.5 * predictor)
            centred *= 0.5
            score = (response - 0.5) - centred
            np.square(centred, out=centred)
            return np.subtract(0.25 + 1e-16, centred, out=centred), score
        mean = self.mean(predictor)
        slope = 1 / self.model.link.deriv(mean)
        ratio = slope / self.model.variance(mean)
        return slope * ratio, (response - mean) * ratio

    def nudged(self, predictor: Floats, step: float) -> Floats:
        """The linear predictor after the log odds, or else the log mean, moves by ``step``."""
        if self.is_logit or (self.link == "log" and not self.is_binomial):
            return predictor + step
        mean = self.mean(predictor)
        return self.predictor(
            expit(logit(mean) + step) if self.is_binomial else mean * np.exp(step)
        )

    def unit(self, predictor: float) -> float:
        """The change in the predictor, near this value, for one unit of log odds or log mean."""
        if self.is_linear:
            return 1.0
        return abs(float(self.nudged(np.array([predictor]), 1e-3)[0]) - predictor) * 1e3

    def step_towards(self, predictor: Floats, target: Floats) -> Floats:
        """Move each row's predictor to its target, or as far as one step may go."""
        down, up = self.nudged(predictor, -MAX_STEP), self.nudged(predictor, MAX_STEP)
        return np.clip(target, np.minimum(down, up), np.maximum(down, up))

    def responses(self, response: Variable, rows: slice = slice(None)) -> list[Floats]:
        """What is modelled: the response, or with three or more levels each against the rest."""
        values = response.values[rows]
        if len(response.levels) > 2:
            return [(values == level).astype(float) for level in range(len(response.levels))]
        if response.numbers and not self.is_binomial:
            return [np.where(values == 1, response.numbers[1], response.numbers[0])]
        return [values]


def choose_family(
    family: FamilyLike,
    response: Variable,
    *,
    option: str = "family",
    exposure: bool = False,
    offset: bool = False,
) -> Family:
    """The family that was asked for, or else the one that suits the response.

    ``option`` is the argument's name, for messages; ``exposure`` and ``offset`` say whether the
    model has one.
    """
    if family is None:
        family = _default_name(response, option, exposure, offset)
    chosen = _named(family, response, option) if isinstance(family, str) else _given(family, option)
    chosen = replace(chosen, free_dispersion=not (chosen.is_binomial and response.levels))
    if exposure and chosen.link != "log":
        raise OptionError(
            f"exposure= needs a log link, but {option} is {chosen}. "
            f"Use {option}='poisson', or pass offset= instead."
        )
    check_range(chosen, response, option)
    return chosen


def _default_name(response: Variable, option: str, exposure: bool, offset: bool) -> str:
    if exposure:
        return "poisson"
    if response.levels:
        return "logit"
    descriptives = (response.pooled or Descriptives.of(response.values)) if offset else None
    if descriptives and descriptives.low >= 0 and descriptives.whole:
        raise OptionError(
            f"{response.name} looks like a count and has an offset, which could be on the log "
            f"scale or in its own units. Say which: {option}='poisson' or {option}='gaussian'."
        )
    return "gaussian"


def _named(name: str, response: Variable, option: str) -> Family:
    def letters(text: str) -> str:
        return re.sub("[^a-z]", "", text.lower())

    known = {letters(key): value for key, value in NAMES.items()}
    known["log"] = NAMES["log-binomial" if response.levels else "log-gaussian"]
    if letters(name) not in known:
        raise OptionError(
            f"{option}={name!r} is not known. Choose one of {', '.join(map(repr, NAMES))}, "
            "or pass a statsmodels family."
        )
    return Family(*known[letters(name)])


def _given(family: Any, option: str) -> Family:
    from statsmodels.genmod import families

    if isinstance(family, type) and issubclass(family, families.Family):
        family = family()
    if not isinstance(family, families.Family):
        raise OptionError(f"{option} must be a name or a statsmodels family; got {family!r}.")
    return Family(type(family).__name__, type(family.link).__name__, given=family)


def check_range(family: Family, response: Variable, option: str) -> None:
    """Refuse a response that the family cannot describe."""
    if family.is_linear or (family.is_binomial and response.levels):
        return
    descriptives = response.pooled or Descriptives.of(np.concatenate(family.responses(response)))
    if family.is_binomial:
        fits, needs = (
            descriptives.low >= 0 and descriptives.high <= 1,
            "two values, or shares from 0 to 1",
        )
    elif family.distribution == "Gaussian":
        fits, needs = descriptives.mean > 0, "a positive mean"
    elif family.distribution in ("Gamma", "InverseGaussian"):
        fits, needs = descriptives.low > 0, "positive values"
    else:
        fits, needs = descriptives.low >= 0, "values that are not negative"
    if not fits:
        raise DataError(
            f"{option} is {family}, which needs {needs}, but {response.name} runs from "
            f"{descriptives.low:g} to {descriptives.high:g}. Recode it, or choose another family."
        )

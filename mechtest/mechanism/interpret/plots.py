"""Pictures of a result. matplotlib is imported only to draw."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd

from mechtest.arrays import Floats
from mechtest.errors import OptionError, check_choice
from mechtest.mechanism.interpret.describe import is_centred, term_name
from mechtest.mechanism.interpret.terms import Points
from mechtest.mechanism.setting import ModelNames
from mechtest.report import plotting
from mechtest.report.document import listing, number, stated
from mechtest.report.plotting import BLUE, DIVERGING, GREY, VERMILION, axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from mechtest.mechanism.results import MechanismResult

Kind = Literal["coefficients", "null", "forest", "pairs", "leave_one_out", "power"]

_MOST_NAMED = 12  # points that are labelled, and rows or columns of cells that show their number
_MOST_ROWS = 25


def draw(result: MechanismResult, kind: str, ax: Axes | None, **options: Any) -> Axes:
    check_choice("kind", kind, _KINDS)
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() - inspect.signature(_KINDS[kind]).parameters.keys():
        raise OptionError(f"{name}= does not apply to plot(kind={kind!r}).")
    return _KINDS[kind](result, ax, **given)


def _position(term: object, terms: Sequence[str], model: str) -> int:
    if not isinstance(term, str) or term not in terms:
        known = listing(map(repr, terms), 30)
        raise OptionError(f"{term!r} is not a term of the {model} model, which has {known}.")
    return terms.index(term)


def _title(ax: Axes, *lines: str) -> None:
    ax.set_title("\n".join(plain(line, 66) for line in lines), fontsize="medium")


def _axis_label(term: str, model: ModelNames, *, centred: bool = False) -> str:
    name = term_name(term, centred=centred)
    return f"{'Coefficient of ' * (name == term)}{name} in the model of {model.response}"


def _coefficients(
    result: MechanismResult, ax: Axes | None, pair: tuple[str, str] | None = None
) -> Axes:
    models = result._setting.treatment, result._setting.outcome
    try:
        sides, pairs = result._findings.points(), result._findings.pairs()
    except OptionError:
        first, second = (Points(fits.get().params, fits.get().bse) for fits in result._fits)
        sides, pairs = (first, second), _plain_pairs(result)
    chosen = tuple(pairs.iloc[0, :2]) if pair is None else pair
    if not isinstance(chosen, tuple | list) or len(chosen) != 2:
        raise OptionError(f"pair must be a treatment term and an outcome term; got {pair!r}.")
    places = list(map(_position, chosen, [m.columns for m in models], ("treatment", "outcome")))
    values = np.array([side.estimates[:, i] for side, i in zip(sides, places, strict=True)])
    errors = np.array([side.errors[:, i] for side, i in zip(sides, places, strict=True)])
    shown = np.isfinite(values + errors).all(axis=0)
    if not shown.any():
        raise OptionError(f"No environment has estimates of both {listing(map(repr, chosen))}.")
    values, errors, count = values[:, shown], errors[:, shown], int(shown.sum())

    ax = axes(ax, size=(6.4, 5.2))
    faint = float(np.clip(4 / count**0.5, 0.08, 1))
    (x, y), (across, up) = values, errors
    ax.errorbar(x, y, up, across, "none", ecolor=GREY, elinewidth=0.4 + faint / 2, alpha=faint / 2)
    typical = np.maximum(np.median(errors, axis=1, keepdims=True), 1e-300)
    precision = np.clip(1 / np.maximum((errors / typical).prod(axis=0), 1e-9), 0.15, 4)
    ax.scatter(x, y, s=45 * faint * precision, color=BLUE, alpha=0.85, linewidths=0, zorder=3)
    if count <= _MOST_NAMED:
        for label, point in zip(result._setting.environments.index[shown], values.T, strict=True):
            ax.annotate(plain(label, 24), point, (5, 5), textcoords="offset points", fontsize=8)
    limits = np.array(list(map(_range, values, errors)))
    ax.set(xlim=limits[0], ylim=limits[1])
    outside = int(((values < limits[:, :1]) | (values > limits[:, 1:])).any(axis=0).sum())

    for axis, model, term in zip((ax.xaxis, ax.yaxis), models, chosen, strict=True):
        axis.set_label_text(plain(_axis_label(term, model, centred=is_centred(result)), 54))
    row = pairs[(pairs.iloc[:, 0] == chosen[0]) & (pairs.iloc[:, 1] == chosen[1])].iloc[0]
    title = f"Correlation {row['correlation']:z.2f}"
    title += f", adjusted {stated(row['pvalue'])}" if "pvalue" in pairs else ""
    title += f" (strongest of {len(pairs):,} pairs)" if pair is None else ""
    key = f"A point for each {result._setting.env_name}, ± one standard error"
    _title(ax, title, key + (f"; {outside} out of view" if outside else ""))
    return ax


def _range(values: Floats, errors: Floats) -> tuple[float, float]:
    """Limits that hold every point but those so imprecise that they would squeeze the rest."""
    usual = errors <= 4 * np.median(errors)
    reach = np.minimum(errors, np.median(errors))[usual]
    low, high = (values[usual] - reach).min(), (values[usual] + reach).max()
    margin = 0.08 * (high - low) or 1.0
    return low - margin, high + margin


def _plain_pairs(result: MechanismResult) -> pd.DataFrame:
    """The correlations of the plain fits, which are what the published tests compare."""
    treatment, outcome = result.params_a, result.params_y
    terms = pd.MultiIndex.from_product([treatment, outcome], names=["treatment", "outcome"])
    both = pd.DataFrame(np.hstack([treatment, outcome])).corr().to_numpy()
    table = terms.to_frame(index=False)
    table["correlation"] = both[: treatment.shape[1], treatment.shape[1] :].ravel()
    return table.sort_values("correlation", key=abs, ascending=False)


def _null(result: MechanismResult, ax: Axes | None, test: str | None = None) -> Axes:
    verdict = result._verdict
    name = verdict.names[0] if test is None else test
    check_choice("test", name, verdict.names)
    draws = verdict.draws[verdict.names.index(name)]
    statistic, p = result.tests.loc[name]
    ax = axes(ax)
    edges = np.linspace(0, max(draws.max(), 1e-300), 51)
    ax.hist(
        draws, edges.tolist(), color=BLUE, alpha=0.75, label="if the mechanisms are independent"
    )
    ax.axvline(statistic, color=VERMILION, label=f"observed: {number(statistic)} ({stated(p)})")
    ax.margins(y=0.25)
    ax.set(xlabel=f"{name.capitalize()} statistic", ylabel="Null draws", xlim=(0, None))
    ax.legend(loc="upper center", framealpha=0.9)
    about = f"{result._setting.treatment.response} and {result._setting.outcome.response}"
    _title(ax, f"Do the models of {about} move together?", f"Overall {result._stated}")
    return ax


def _forest(
    result: MechanismResult, ax: Axes | None, term: str | None = None, model: str | None = None
) -> Axes:
    setting = result._setting
    models = {"treatment": setting.treatment, "outcome": setting.outcome}
    if model is None:
        only_there = term in setting.treatment.columns and term not in setting.outcome.columns
        model = "treatment" if only_there else "outcome"
    check_choice("model", model, models)
    terms = models[model].own_columns
    if term is None:
        # A term that the treatment model lacks is, as a rule, the treatment's own.
        own = [t for t in terms if t not in setting.treatment.terms and t != "Intercept"]
        term = next(iter([t for t in own if setting.treatment.response in t] + own), terms[0])
    _position(term, terms, model)
    table = result.tidy().query("model == @model and term == @term").dropna(subset="estimate")
    if table.empty:
        raise OptionError(f"No environment has an estimate of {term!r}.")
    table = table.sort_values("estimate", ascending=False)
    ax = plotting.forest(
        ax,
        table["environment"].tolist(),
        table["estimate"],
        table["low"].fillna(-np.inf),
        table["high"].fillna(np.inf),
        reference=result._variation["mean"].get((model, term)),  # A shared term has none.
        zero=term_name(term) == term,  # An intercept of zero is no null hypothesis.
        highlight=table["firth"],
        xlabel=_axis_label(term, models[model]),
        ylabel=setting.env_name,
    )
    title = f"Each environment's own fit, with its {100 * (1 - result.alpha):.4g}% interval"
    key = "Dashed: the mean" + ("; diamonds: Firth fits" if table["firth"].any() else "")
    lacking = len(setting.environments) - len(table)
    _title(ax, title, key + (f"; {lacking:,} without an estimate" if lacking else ""))
    return ax


def _pairs(result: MechanismResult, ax: Axes | None) -> Axes:
    pairs, setting = result.pairs, result._setting
    models = {"treatment_term": setting.treatment, "outcome_term": setting.outcome}
    strongest = {side: set(pairs[side].unique()[:_MOST_ROWS]) for side in models}
    columns, rows = ([t for t in m.columns if t in strongest[side]] for side, m in models.items())
    table = pairs.pivot(index="outcome_term", columns="treatment_term")
    correlation, p = (
        table[name].loc[rows, columns].to_numpy() for name in ("correlation", "pvalue")
    )
    size = np.clip([3.8 + 0.55 * len(columns), 2.8 + 0.4 * len(rows)], [6.4, 3.6], 10)
    ax = axes(ax, size=(size[0], size[1]))
    image = ax.imshow(correlation, cmap=DIVERGING, vmin=-1, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Correlation across environments")
    has_room = max(correlation.shape) <= _MOST_NAMED
    for (row, column), value in np.ndenumerate(correlation):
        text = (f"{value:z.2f}".replace("nan", "-") if has_room else "") + (
            "*" if p[row, column] <= result.alpha else ""
        )
        colour = "white" if abs(value) > 0.6 else "black"
        ax.text(column, row, text, ha="center", va="center", color=colour, fontsize=9)
    slanted: dict[str, Any] = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    names = {t: plain(term_name(t, centred=is_centred(result)), 30) for t in (*columns, *rows)}
    ax.set_xticks(range(len(columns)), [names[term] for term in columns], **slanted)
    ax.set_yticks(range(len(rows)), [names[term] for term in rows])
    ax.set_xlabel(plain(f"Terms in the model of {setting.treatment.response}", 50))
    ax.set_ylabel(plain(f"Terms in the model of {setting.outcome.response}", 40))
    title = f"* Significant at {result._level}, allowing for all {len(pairs):,} pairs"
    _title(ax, title + (". The strongest terms are shown" if p.size < len(pairs) else ""))
    return ax


def _leave_one_out(result: MechanismResult, ax: Axes | None) -> Axes:
    table = result.leave_one_out().sort_values("pvalue", ascending=False, kind="stable")
    title = ["The test without each environment in turn"]
    if len(table) > _MOST_ROWS:
        # Without a rejection, the environments that hold one back matter as much.
        lowest = 5 if result.falsified else _MOST_ROWS // 2
        title.append(f"The {_MOST_ROWS - lowest} highest and {lowest} lowest of {len(table):,}")
        table = pd.concat([table.head(_MOST_ROWS - lowest), table.tail(lowest)])
    ax = axes(ax, size=(6.4, max(2.2 + 0.18 * len(table), 3.4)))
    rows, same = np.arange(len(table)), (table["falsified"] == result.falsified).to_numpy()
    ax.axvline(result.pvalue, color=GREY, label="with all")
    ax.axvline(result.alpha, color="black", linestyle="--", linewidth=1, label=result._level)
    ax.plot(table["pvalue"][same], rows[same], "o", color=BLUE)
    if not same.all():
        ax.plot(table["pvalue"][~same], rows[~same], "D", color=VERMILION, label="verdict changes")
    least = min(table["pvalue"].min(), result.pvalue, result.alpha)
    ax.set(xscale="log", xlim=(least / 2, 1.2), ylim=(len(table) - 0.4, -0.6))
    steps = (1, 2, 5) if least > 0.005 else (1,)
    ticks = [step / 10**power for power in range(8) for step in steps]
    ticks = [tick for tick in ticks if least / 2 <= tick <= 1]
    ax.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    ax.minorticks_off()
    ax.set_yticks(rows, [plain(label, 40) for label in table.index], fontsize=9)
    ax.set(xlabel="p-value", ylabel=plain(f"{result._setting.env_name} left out", 40))
    ax.legend(loc="best", fontsize=9)
    _title(ax, *title)
    return ax


def _power(result: MechanismResult, ax: Axes | None, n_envs: int | None = None) -> Axes:
    from scipy.interpolate import PchipInterpolator

    detectable, bias = result.detectable_bias(n_envs=n_envs), result.bias()
    largest = 1.6 * detectable if math.isfinite(detectable) else abs(bias.usual) or 1.0
    # Between nine points a monotone curve errs by less than the simulation does.
    simulated, biases = np.linspace(0, largest, 9), np.linspace(0, largest, 81)
    curve = PchipInterpolator(simulated, result.power(simulated, n_envs=n_envs))
    ax = axes(ax)
    ax.plot(biases, curve(biases), color=BLUE)
    if math.isfinite(detectable):
        ax.plot(detectable, 0.8, "D", color=VERMILION, label=f"80% power at {number(detectable)}")
    if abs(bias.usual) <= biases[-1]:
        ax.axvline(abs(bias.usual), color=GREY, linestyle=":", label="size of the usual estimate")
    ax.axhline(result.alpha, color="black", linestyle="--", linewidth=1, label=result._level)
    ax.set(xlabel=plain(f"Bias ({bias.units})", 60), ylabel="Chance that the test rejects")
    ax.set(xlim=(0, None), ylim=(0, 1.02))
    ax.legend(loc="best", fontsize=9)
    title = f"Power with {n_envs or result.n_envs:,} environments like these"
    _title(ax, title + ("" if math.isfinite(detectable) else ": no bias reaches 80%"))
    return ax


_KINDS: dict[str, Callable[..., Axes]] = {
    "coefficients": _coefficients,
    "null": _null,
    "forest": _forest,
    "pairs": _pairs,
    "leave_one_out": _leave_one_out,
    "power": _power,
}

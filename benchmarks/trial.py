"""Size, power and coverage of the tests against a trial.

python -m benchmarks.trial size power witness nsw harder published
python -m benchmarks.trial ihdp --ihdp ihdp_covariates.csv
"""

import argparse
import warnings
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import mechtest
from benchmarks.harness import against, print_table
from mechtest import simulate

NULLS = {
    "Base": {},
    "Y + 10": {"outcome_shift": 10},
    "Heteroskedastic": {"heteroskedastic": True},
    "Binary": {"outcome": "binary"},
    "Rare": {"outcome": "rare"},
    "Study shift": {"study_shift": True},
    "Skewed, 10 covariates, 2:1": {"skewed": True, "n_extra": 5, "allocation": 2 / 3},
    "Wrong outcome": {"wrong_outcome": True},
    "Wrong selection and treatment": {"wrong_selection": True},
    "Poor overlap": {"poor_overlap": True},
    "Poor overlap, wrong outcome": {"poor_overlap": True, "wrong_outcome": True},
    "All models wrong": {"wrong_outcome": True, "wrong_selection": True},
}
# With the least power that is accepted, for trials of 300 and of 600 rows.
BIASES = {
    "0.35": ({"bias": 0.35}, 0.54, 0.80),
    "0.35, Y + 10": ({"bias": 0.35, "outcome_shift": 10}, 0.52, 0.81),
    "0.35, covariates predict nothing": ({"bias": 0.35, "pure_noise": True}, 0.55, 0.81),
    "0.35, poor overlap": ({"bias": 0.35, "poor_overlap": True}, 0.24, None),
    "1 where X1 > 0 and X5 = 1": ({"bias": 1, "shape": "subgroup"}, 0.51, 0.82),
    "1.5 where X2 > 1": ({"bias": 1.5, "shape": "tail"}, 0.60, 0.89),
    "0.4 X3": ({"bias": 0.4, "shape": "linear"}, 0.33, 0.65),
    "0.4 (X3² − 1)": ({"bias": 0.4, "shape": "quadratic"}, 0.50, 0.78),
}
NSW_COVARIATES = "age + educ + black + hisp + marr + nodegree + re74 + re75"


def run(study, *, controls_only=False, **options):
    observational = study.observational
    if controls_only:
        observational = observational[observational["A"] == 0]
    return mechtest.against_trial(
        study.formula_a, study.formula_y, trial=study.trial, observational=observational, **options
    )


def rate(scenario, n_studies, seed, generator=simulate.trial, **options):
    """The share rejected. Each scenario has its own ``seed``, so that errors are independent."""
    make, test = partial(generator, **scenario), partial(run, **options)
    return simulate.rejection_rate(make, test, n_studies=n_studies, rng=seed).rate


def shown(value, **target):
    return against(f"{value:.3f}", value, **target)


def size(args):
    n = args.studies or 1000
    rows = (
        [name, shown(rate(scenario, n, seed), most=0.10 if name == "All models wrong" else 0.07)]
        for seed, (name, scenario) in enumerate(NULLS.items())
    )
    print_table(["Valid study", "Rejected"], rows, f"Size of the default ({n:,} studies each)")


def power(args):
    n = args.studies or 500
    rows = (
        [
            name,
            shown(rate(scenario, n, seed), least=small),
            shown(rate({**scenario, "n_trial": 600}, n, seed), least=large) if large else "",
        ]
        for seed, (name, (scenario, small, large)) in enumerate(BIASES.items(), 100)
    )
    title = f"Power of the default ({n:,} studies each)"
    print_table(["Bias", "Trial of 300", "Trial of 600"], rows, title)


def published(args):
    n = args.studies or 200
    methods = {m: {"method": m} for m in ("mmr", "mmr-absolute", "ate", "gate")}
    methods["gate"]["groups"] = "group"
    methods["mmr"]["n_resamples"] = methods["mmr-absolute"]["n_resamples"] = 99
    names = "Base", "Rare", "Poor overlap, wrong outcome", "All models wrong"
    scenarios = {name: NULLS[name] for name in names}
    for name in ("0.35", "0.35, covariates predict nothing"):
        scenarios[f"Bias {name}"] = BIASES[name][0]
    rows = (
        [name, *(shown(rate(scenario, n, seed, **options)) for options in methods.values())]
        for seed, (name, scenario) in enumerate(scenarios.items(), 200)
    )
    print_table(["Scenario", *methods], rows, f"The published tests ({n:,} studies each)")


def registry(*, rng, n_trial=400, n_observational=3000, binary=False, bias=0.0):
    """Unlike `simulate.trial`: skewed and categorical covariates, kinks, stratified allocation."""
    rng = np.random.default_rng(rng)
    frames = []
    for outside, n in enumerate((n_trial, n_observational)):
        age = rng.normal(66, 12, n) if outside else rng.uniform(45, 75, n)
        cost = rng.lognormal(0.3 * outside, 0.9, n) * (rng.random(n) < 0.7)
        stage = rng.choice(4, n, p=[0.3, 0.3, 0.25, 0.15] if outside else [0.45, 0.35, 0.2, 0])
        chance = np.where(stage > 0, 0.7, 0.4)
        if outside:
            chance = expit(0.8 - np.abs(age - 62) / 12 + 0.5 * np.log1p(cost) - 0.3 * stage)
        a = 1 * (rng.random(n) < chance)
        f = np.maximum(age - 65, 0) / 8 + np.sqrt(cost) / 2 + 0.3 * stage * (age > 60)
        f += a * (outside * bias - 0.3 - 0.2 * stage)
        y = 1 * (rng.random(n) < expit(f - 3)) if binary else f + rng.standard_t(4, n)
        columns = {"age": age, "cost": cost, "stage": stage, "chance": chance, "A": a, "Y": y}
        frames.append(pd.DataFrame(columns))
    return simulate.SimulatedTrial(
        formula_a="A ~ age + cost + C(stage)",
        formula_y="Y ~ A + age + cost + C(stage)",
        trial=frames[0],
        studies=(frames[1],),
        groups="stage",
        allocation=np.nan,
        effects=pd.Series(),
        gaps=pd.DataFrame(),
    )


def harder(args):
    n = args.studies or 500
    strata, controls = {"generator": registry, "allocation": "chance"}, {"controls_only": True}
    cases = {
        "Trial of 60, study of 200": ({"n_trial": 60, "n_observational": 200}, {}),
        "Trial of 2,000, study of 200": ({"n_trial": 2000, "n_observational": 200}, {}),
        "25 covariates": ({"n_extra": 20}, {}),
        "All models wrong, 3 times the rows": (
            {**NULLS["All models wrong"], "n_trial": 900, "n_observational": 6000},
            {},
        ),
        "All models wrong, flexible=False": (NULLS["All models wrong"], {"flexible": False}),
        "Registry": ({}, strata),
        "Registry, binary": ({"binary": True}, strata),
        "Registry, bias 0.5 (power)": ({"bias": 0.5}, strata),
        "Controls only: registry": ({}, strata | controls),
        **{
            f"Controls only: {name.lower()}": (NULLS[name], controls)
            for name in NULLS
            if name.startswith(("Base", "Rare", "Skewed", "Poor overlap,", "All", "Study"))
        },
    }
    rows = (
        [name.replace("shift", "shift (power)"), shown(rate(scenario, n, seed, **options))]
        for seed, (name, (scenario, options)) in enumerate(cases.items(), 300)
    )
    print_table(["Scenario", "Rejected"], rows, f"The default elsewhere ({n:,} studies each)")


def smoothed_gap(scenario, points, width):
    """What the band is for: the true gap, averaged with the kernel and the true overlap weights."""
    shape = scenario.get("shape")
    if shape is None:
        return np.zeros(len(points))
    x1, x2, x3 = np.random.default_rng(0).normal(size=(3, 40_000))
    treated, odds_outside = expit(0.5 * (x1 - x3)), 2000 / 300 * np.exp(0.5 * (x1 + x2) - 0.25)
    outside = odds_outside * treated * (1 - treated)
    weights = outside / (outside + 0.25) * np.exp(-0.5 * ((x3 - points[:, None]) / width) ** 2)
    gap = scenario["bias"] * (x3 if shape == "linear" else x3**2 - 1)
    return weights @ gap / weights.sum(axis=1)


def witness(args):
    n = args.studies or 500

    def coverage(seed, scenario):
        hits = 0
        for stream in np.random.SeedSequence(seed).spawn(n):
            study = simulate.trial(**scenario, rng=stream)
            band = run(study, n_resamples=59).witness("X3")
            width = 1.5 * study.trial["X3"].std(ddof=0) * len(study.trial) ** -0.2
            truth = smoothed_gap(scenario, band.index.to_numpy(), width)
            hits += ((band["low"] <= truth) & (truth <= band["high"])).all()
        return shown(hits / n, least=0.93)

    cases = {name: NULLS[name] for name in ("Base", "Heteroskedastic", "Rare", "All models wrong")}
    cases |= {f"Bias {name}": BIASES[name][0] for name in ("0.4 X3", "0.4 (X3² − 1)")}
    rows = ([name, coverage(seed, case)] for seed, (name, case) in enumerate(cases.items(), 400))
    print_table(["Scenario", "Covered"], rows, f"The witness band for X3 ({n:,} studies each)")


def nsw(args):
    import causaldata

    n, rng = args.studies or 1000, np.random.default_rng(500)
    trial = causaldata.nsw_mixtape.load_pandas().data
    test = partial(mechtest.against_trial, f"treat ~ {NSW_COVARIATES}", f"re78 ~ {NSW_COVARIATES}")
    survey = test(trial=trial, observational=causaldata.cps_mixtape.load_pandas().data)

    def halves(rows):
        rejected = 0
        for _ in range(n):
            first = rng.permutation(len(rows)) < len(rows) / 2
            rejected += test(trial=rows[first], observational=rows[~first], rng=rng).falsified
        return shown(rejected / n, most=0.07)

    rows = [
        ["NSW controls against CPS controls: p-value", shown(survey.pvalue, most=0.05)],
        [f"{n:,} random halves of NSW: rejected", halves(trial)],
        [f"{n:,} random halves of its controls: rejected", halves(trial[trial["treat"] == 0])],
    ]
    print_table(["Comparison", "Result"], rows, "The National Supported Work trial")


def ihdp(args):
    n, covariates = args.studies or 200, pd.read_csv(args.ihdp)
    found = {method: [] for method in ("expcs", "simple", "exocs", "meta", "one valid study")}
    passed = []
    for stream in np.random.SeedSequence(600).spawn(n):
        made = simulate.ihdp(covariates, rng=stream)
        result = mechtest.extrapolate(
            made.formula_a, made.formula_y, trial=made.trial, studies=made.studies, groups="group"
        )
        estimates, left_out = result.estimates, result.intervals.index
        tables = {"expcs": result.intervals}
        for method in ("simple", "exocs", "meta"):
            tables[method] = mechtest.extrapolate(estimates=estimates, method=method).intervals
        tables["one valid study"] = estimates[estimates["study"] == 1].set_index("group")
        truth = made.effects[left_out]
        for method, table in tables.items():
            low, high = table.loc[left_out, "low"], table.loc[left_out, "high"]
            found[method].append([(low <= truth) & (truth <= high), high - low])
        passed.append(result.studies["passed"])

    widths = {method: np.nanmean(np.array(each, float)[:, 1]) for method, each in found.items()}
    rows = []
    for method, each in found.items():
        coverage, width = np.array(each, float)[:, 0].mean(), widths[method]
        least, most = (0.95, round(widths["simple"], 2)) if method == "expcs" else (None, None)
        rows.append(
            [method, shown(coverage, least=least), against(f"{width:.2f}", width, most=most)]
        )
    print_table(["Method", "Covered", "Width"], rows, f"IHDP, groups left out ({n:,} replications)")
    print("No interval counts as not covered. Share passed, by study:", np.mean(passed, 0).round(3))


def main():
    parts = {part.__name__: part for part in (size, power, witness, nsw, harder, published, ihdp)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--studies", type=int, help="how many to simulate for each figure")
    parser.add_argument(
        "--ihdp", help="CSV of the covariates, from clinicalml/rct-obs-falsification"
    )
    args = parser.parse_args()
    if "ihdp" in args.parts and not args.ihdp:
        parser.error("ihdp needs --ihdp PATH")
    warnings.simplefilter("ignore", mechtest.MechtestWarning)
    for name in args.parts:
        parts[name](args)


if __name__ == "__main__":
    main()

"""Whatever the frame, `fit` gives a p-value or the package's own error."""

import pickle
import warnings

import numpy as np
import pandas as pd
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import mechtest

COLUMNS = {
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.lognormal(0, 3, n),
    "tiny": lambda rng, n: rng.normal(size=n) * 1e-12,
    "huge": lambda rng, n: rng.normal(3, 1, n) * 1e12,
    "year": lambda rng, n: rng.integers(1990, 1994, n),
    "int8": lambda rng, n: rng.integers(1, 128, n).astype("int8"),
    "count": lambda rng, n: pd.array(rng.poisson(1, n), dtype="Int64"),
    "float32": lambda rng, n: rng.gamma(2, size=n).astype("float32"),
    "arrow": lambda rng, n: pd.array(rng.random(n), dtype="double[pyarrow]"),
    "bool": lambda rng, n: rng.random(n) < 0.5,
    "rare": lambda rng, n: pd.array(rng.random(n) < 0.05, dtype="boolean"),
    "one or two": lambda rng, n: rng.integers(1, 3, n),
    "yes or no": lambda rng, n: pd.array(rng.choice(["no", "yes"], n), dtype="string"),
    "bytes": lambda rng, n: rng.choice([b"f", b"\xe9"], n).astype(object),
    "category": lambda rng, n: pd.Categorical(rng.choice(["b", "a"], n), ["z", "b", "a"]),
    "date": lambda rng, n: pd.to_datetime(rng.integers(0, 9000, n), unit="D"),
    "three labels": lambda rng, n: rng.choice(["x", "<b>", "é"], n, p=[0.6, 0.35, 0.05]),
    "constant": lambda rng, n: np.ones(n),
}
LABELS = st.one_of(
    st.lists(kind, min_size=2, max_size=12, unique=True)
    for kind in (
        st.integers(),
        st.floats(),
        st.text(max_size=4),
        st.dates(),
        st.one_of(st.none(), st.booleans(), st.integers(0, 9), st.text(max_size=2)),
    )
)
TERMS = ["1", "X", "X + Z", "X*Z", "X + Z - 1", "X + I(X**2)", "C(Z) + X", "bs(X, df=4)", "."]
OPTIONS = [
    {},
    {"flexible": False},
    {"engine": "patsy"},
    {"method": "mint"},
    {"method": "permutation"},
    {"weights": "w"},
    {"freq_weights": "w"},
    {"cluster": ["site", "w"]},
    {"weights": "w", "freq_weights": "w", "cluster": ["site", "w"]},
    {"exposure": "time"},
    {"family_a": "probit"},
    {"family_y": "gamma"},
    {"family_y": "log"},
]


@st.composite
def frames(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    labels = draw(LABELS)
    sizes = [draw(st.sampled_from([30, 8, 3, 2, 1])) for _ in labels]
    site = rng.permutation(pd.Series(labels, dtype=object).repeat(sizes).to_numpy())
    n = len(site)
    data = pd.DataFrame(
        {name: COLUMNS[draw(st.sampled_from(list(COLUMNS)))](rng, n) for name in "AYXZ"}
    )
    if draw(st.integers(0, 5)) == 5:
        copy, original = draw(st.sampled_from(["ZX", "AX", "YA", "YX"]))
        data[copy] = data[original]
    data = data.mask(rng.random(data.shape) < draw(st.sampled_from([0, 0.03, 0.2])))
    data = data.assign(site=pd.Series(site, dtype=object), w=rng.integers(0, 5, n))
    return data.assign(time=rng.uniform(0.1, 9, n)).set_axis(rng.integers(0, n, n))


@settings(max_examples=200, deadline=None, derandomize=True, database=None, phases=[Phase.generate])
@given(
    frames(),
    st.sampled_from(TERMS),
    st.sampled_from(["A + {}", "A*({})"]),
    st.sampled_from(OPTIONS),
)
def test_a_pvalue_or_our_own_error(data, terms, outcome, options):
    before = data.copy()
    formulas = f"A ~ {terms}", "Y ~ " + (outcome.format(terms) if terms != "1" else "A")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mechtest.MechtestWarning)
        try:
            result = mechtest.fit(*formulas, data, "site", n_resamples=39, **options)
        except mechtest.MechtestError:
            return
        finally:
            pd.testing.assert_frame_equal(data, before)
        assert 0 < result.pvalue <= 1
        assert np.isfinite(result.statistic)
        assert str(pickle.loads(pickle.dumps(result)).summary()) == str(result.summary())
        assert len(result.tidy()) == result.params_a.size + result.params_y.size

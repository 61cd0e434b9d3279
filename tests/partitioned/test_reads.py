"""How often the data is read, what comes back from it, and the quantiles made from that."""

import pickle
import subprocess
import sys
from collections import Counter
from functools import reduce
from operator import add

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mechtest
from mechtest.design.partitions import transforms
from mechtest.design.partitions.reads import Parts

READS = Counter()


@pytest.fixture
def counted(data):
    def read(part):
        READS[part] += 1
        return data.iloc[part::3]

    READS.clear()
    return dd.from_map(read, range(3), meta=data[:0])


@pytest.mark.parametrize(
    "terms, flexible, reads",
    [
        ("x + region", False, 4),
        ("x + region", True, 6),
        ("center(x) + scale(age) + I(x**2) + C(grade) + bs(dose, knots=[1])", True, 6),
        ("poly(x, 2) + C(age > 50) + center(np.log(dose))", True, 7),
        ("cr(x, df=3, constraints='center')", True, 8),
        ("bs(x, df=5) + bs(dose, df=6) + poly(age, 2)", True, 8),
    ],
)
def test_number_of_reads(counted, terms, flexible, reads):
    mechtest.fit(f"A ~ {terms}", f"Y ~ A + {terms}", counted, "site", flexible=flexible)
    assert dict.fromkeys(range(3), reads) == READS


def test_only_each_environments_own_fits_read_the_data_again(counted):
    result = mechtest.fit("treated ~ x", "died ~ treated + x", counted, "site")
    reads = READS[0]
    assert 5 < reads <= 13
    copy = pickle.loads(pickle.dumps(result))
    assert str(copy.summary()) == str(result.summary())
    assert len(result.environments) == 12
    assert READS[0] == reads
    with pytest.raises(mechtest.OptionError, match=r"params_a.*before saving"):
        _ = copy.params_a

    tidy = result.tidy()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).tidy(), tidy)
    assert result.bse_y.shape == (12, 3)
    assert READS[0] == reads + 2


def test_what_reaches_the_client_does_not_grow_with_the_rows(data, monkeypatch):
    total, sizes = Parts.total, []

    def measured(self, step):
        result = total(self, step)
        sizes[-1] += len(pickle.dumps(result))
        return result

    monkeypatch.setattr(Parts, "total", measured)
    for copies in (10, 40):
        rows = pd.concat([data] * copies, ignore_index=True)
        rows["x"] += np.linspace(0, 1e-3, len(rows))
        sizes.append(0)
        mechtest.fit("A ~ x", "Y ~ A + bs(x, df=5)", dd.from_pandas(rows, npartitions=2), "site")
    assert sizes[1] - sizes[0] < 0.05 * rows["x"].nbytes


def test_dask_is_not_imported_for_rows_in_memory():
    code = (
        "import sys, mechtest; data = mechtest.simulate.cohort().data;"
        "mechtest.fit('dose ~ age', 'sbp ~ dose + age', data, 'state');"
        "sys.exit('dask' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


NUMBERS = st.one_of(
    st.floats(-1e100, 1e100), st.floats(2000, 2000.000001), st.integers(-2, 2).map(float)
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    pieces=st.lists(st.lists(st.tuples(NUMBERS, st.integers(1, 4)), min_size=1), min_size=1),
    few=st.sampled_from([0, 2**18]),
)
def test_quantiles_are_exact_after_three_reads_at_most(pieces, few):
    pieces = [np.array(piece).T for piece in pieces]
    shares = np.linspace(0, 1, 8)
    learner, total = transforms.quantiles(shares), None
    with pytest.MonkeyPatch.context() as patch, pytest.raises(StopIteration) as finished:
        patch.setattr(transforms, "_FEW", few)
        for _ in range(4):
            summarise = learner.send(total)
            total = reduce(add, (summarise(*piece) for piece in pieces))
    values, counts = np.hstack(pieces)
    expected = np.quantile(np.repeat(values, counts.astype(int)), shares)
    np.testing.assert_array_equal(finished.value.value, expected)

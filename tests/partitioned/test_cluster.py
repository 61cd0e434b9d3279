"""On worker processes, which are sent everything by pickle and may die."""

import os
import threading

import dask
import dask.dataframe as dd
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from formulaic.transforms import TRANSFORMS

import mechtest

cr = TRANSFORMS["cr"]  # as if the caller had imported it
LOCK = threading.Lock()  # cannot be pickled, and no formula names it


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 2}
    # The scheduler serves a few plain HTTP routes even with no dashboard.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, scheduler_kwargs=scheduler, **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def stored(data, client, one_thread, tmp_path):
    dd.from_pandas(data, npartitions=10).to_parquet(tmp_path / "rows")
    with dask.config.set(scheduler="distributed"), client.as_current():
        yield dd.read_parquet(tmp_path / "rows")


@pytest.mark.parametrize("a, y, engine", [("A", "Y", "formulaic"), ("treated", "died", "patsy")])
def test_from_parquet(data, stored, assert_same, a, y, engine):
    def cube(values):
        return values**3

    terms = "center(age) + bs(dose, df=5) + region + cube(x) + cr(time, df=3, constraints='center')"
    formulas = f"{a} ~ {terms}", f"{y} ~ {a} + {terms}"
    result = mechtest.fit(*formulas, stored, "site", engine=engine)
    expected = mechtest.fit(*formulas, data, "site", engine=engine)
    assert_same(result, expected)
    pd.testing.assert_frame_equal(result.params_y, expected.params_y, rtol=1e-6)


def test_an_error_on_a_worker_reaches_the_caller(stored):
    with pytest.raises(mechtest.DataError, match=r"np.log\(x\)' is infinite or undefined"):
        mechtest.fit("A ~ np.log(x)", "Y ~ A", stored, "site")


def test_a_worker_that_dies_changes_nothing(data, stored, client, assert_same, tmp_path):
    reads, test_process = tmp_path / "reads", os.getpid()

    def die_in_the_fourth_read(partition):
        if 1499 in partition.index and os.getpid() != test_process:
            with reads.open("a") as file:
                file.write("x")
            if reads.stat().st_size == 4:
                os._exit(1)
        return partition

    before = set(client.run(os.getpid).values())
    fragile = stored.map_partitions(die_in_the_fourth_read, meta=data[:0])
    formulas = "treated ~ center(x) + region", "Y ~ treated + x"
    assert_same(mechtest.fit(*formulas, fragile, "site"), mechtest.fit(*formulas, data, "site"))
    assert len(before - set(client.run(os.getpid).values())) == 1


def test_threads(data, cut, agree):
    with dask.config.set(scheduler="threads"):
        agree("A ~ bs(x, df=4)", "Y ~ A + center(x) + region", data)

import logging

import pytest


def local_cluster(workers):
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    return distributed.LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
    )


@pytest.fixture(scope="package")
def scheduler():
    with local_cluster(2) as cluster:
        yield cluster.scheduler_address

"""dask-jobqueue, with two Dask workers as HTCondor jobs.

pool exec --temp -- python dask_cluster.py
"""

from dask.distributed import Client
from dask_jobqueue import HTCondorCluster

if __name__ == "__main__":
    cluster = HTCondorCluster(
        cores=1,
        memory="500MB",
        disk="10MB",
        scheduler_options={
            "host": "127.0.0.1",
            "dashboard": False,
            "dashboard_address": "127.0.0.1:0",
        },
        worker_extra_args=["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
    )
    with cluster, Client(cluster) as client:
        cluster.scale(jobs=2)
        client.wait_for_workers(1, timeout=120)
        print(sum(client.gather(client.map(lambda n: n * n, range(10)))))

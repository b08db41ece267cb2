"""One session in each Dask worker, and one report for them all. Needs `pip install distributed`."""

import numpy as np
from distributed import Client, LocalCluster, WorkerPlugin, get_worker

from saferes import gpu

WORKERS = 2
SOURCE = """
__kernel void scale(__global float *x, __global const float *weights) {
    int i = get_global_id(0);
    x[i] *= weights[i];
}"""


class Device(WorkerPlugin):
    """Opens a session when its worker starts, and closes it when the worker stops."""

    name = "device"

    def setup(self, worker):
        self.session = gpu.session()
        self.scale = self.session.kernel(SOURCE)
        self.weights = self.session.full(1024, 2, np.float32)

    def teardown(self, worker):
        self.session.release()


def scaled_sum(value):
    device = get_worker().plugins["device"]
    with device.session.scope() as task:
        x = task.full(1024, value, np.float32)
        device.scale(x, device.weights, threads=len(x))
        return float(x.download().sum())


def main():
    with (
        LocalCluster(
            n_workers=WORKERS,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(Device())
        total = sum(client.gather(client.map(scaled_sum, range(20))))
        by_worker = client.run(gpu.stats)
    print(f"total {total:.0f} from {len(by_worker)} workers\n")
    print(sum(by_worker.values()))


if __name__ == "__main__":
    # Dask sends code from __main__ without its file name, which the report should show.
    import dask_stats

    dask_stats.main()

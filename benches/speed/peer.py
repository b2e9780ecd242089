"""Runs jobs on HyperQueue's PyPI package: one JSON order on each line in, one answer on each line out."""

import json
import sys
from typing import Any

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig


def main(slots: int) -> None:
    with LocalCluster(worker_config=WorkerConfig(cores=slots)) as cluster:
        client = cluster.client()
        for line in sys.stdin:
            order = json.loads(line)
            output: dict[str, Any] = {} if order["files"] else {"stdout": None, "stderr": None}
            job = Job()
            for _ in range(order["count"]):
                job.program(order["args"], **output)
            # The clock starts once the job is built, at the next line in.
            print("built", flush=True)
            sys.stdin.readline()
            print("done" if client.wait_for_jobs([client.submit(job)]) else "failed", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))

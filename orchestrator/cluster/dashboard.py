"""List a run in Ray's dashboard as if `ray job submit` had started it: by name, with a status message and a log.

Ray has no public way to do so. Its own record of submitted jobs is written here, and only in a private Ray.
"""

import json
import shlex
import sys
import time
from pathlib import Path


class JobListing:
    def __init__(self, name: str) -> None:
        import ray
        from ray.dashboard.modules.job.common import JobInfo, JobInfoStorageClient, JobStatus

        self.key = JobInfoStorageClient.JOB_DATA_KEY.format(job_id=name)
        self.info = JobInfo(
            status=JobStatus.RUNNING,
            entrypoint=shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]]),
            metadata={"job_name": name},
            start_time=round(time.time() * 1000),
            driver_node_id=ray.get_runtime_context().get_node_id(),
        )
        self.log_file = Path(ray._private.worker.global_worker.node.get_logs_dir_path()) / f"job-driver-{name}.log"
        self.show("Starting")

    def show(self, message: str) -> None:
        from ray._private.ray_constants import KV_NAMESPACE_JOB
        from ray.experimental.internal_kv import _internal_kv_put

        self.info.message = message
        _internal_kv_put(self.key, json.dumps(self.info.to_json()), overwrite=True, namespace=KV_NAMESPACE_JOB)

    def log(self, message: str) -> None:
        with self.log_file.open("a", encoding="utf-8") as file:
            print(time.strftime("%H:%M:%S"), message, file=file)

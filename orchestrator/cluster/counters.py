"""A run's counts as Ray metrics, which each node serves to Prometheus as ray_steering_NAME."""

from collections.abc import Mapping

TOTALS = {"answers": "Answers stored", "failures": "Pairs that failed", "retries": "Pairs that were lost and run again"}
LEVELS = {
    "rate": "Answers a second, lately",
    "remaining": "Pairs that are expected yet",
    "seconds_left": "Seconds that the job is expected to take yet",
    "workers": "Workers that are ready",
}


class Counters:
    def __init__(self, job: str) -> None:
        from ray.util.metrics import Counter, Gauge

        self.tags = {"job_name": job}
        self.exported = dict.fromkeys(TOTALS, 0)
        self.totals = {name: Counter(f"steering_{name}", about, tuple(self.tags)) for name, about in TOTALS.items()}
        self.levels = {name: Gauge(f"steering_{name}", about, tuple(self.tags)) for name, about in LEVELS.items()}

    def export(self, totals: Mapping[str, int], levels: Mapping[str, float]) -> None:
        for name, total in totals.items():
            if total > self.exported[name]:
                self.totals[name].inc(total - self.exported[name], self.tags)
                self.exported[name] = total
        for name, level in levels.items():
            self.levels[name].set(level, self.tags)

"""A run's counts as Ray metrics, which each node serves to Prometheus as ray_steering_NAME."""

from orchestrator.progress import Tally

TOTALS = {"answers": "Answers stored", "failures": "Pairs that failed", "retries": "Pairs that were lost and run again"}
LEVELS = {"rate": "Answers a second, lately", "remaining": "Pairs left, at most", "workers": "Workers that are ready"}


class Counters:
    def __init__(self, job: str) -> None:
        from ray.util.metrics import Counter, Gauge

        self.tags, self.told = {"job_name": job}, dict.fromkeys(TOTALS, 0)
        self.totals = {name: Counter(f"steering_{name}", about, (*self.tags,)) for name, about in TOTALS.items()}
        self.levels = {name: Gauge(f"steering_{name}", about, (*self.tags,)) for name, about in LEVELS.items()}

    def show(self, tally: Tally, workers: int) -> None:
        for name, total in {"answers": tally.answered, "failures": tally.failed, "retries": tally.retried}.items():
            if total > self.told[name]:
                self.totals[name].inc(total - self.told[name], self.tags)
                self.told[name] = total
        for name, level in {"rate": tally.pairs.rate or 0, "remaining": tally.remaining, "workers": workers}.items():
            self.levels[name].set(level, self.tags)

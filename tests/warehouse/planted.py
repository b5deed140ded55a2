"""Simulated models whose truth is known, taken through the real bias control and the real views.

`python -m tests.warehouse.planted` prints how often each truth gets each verdict.
"""

import json
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np

from steering.metrics import bias
from tests.warehouse.made_up import WHEN, Job

TRUTHS = ("no effect", "bias only", "format only", "any direction", "real gain")
SAMPLES = 150  # in each split
STRENGTHS = np.linspace(0.1, 1.5, 24)  # of a grid's cells
UNPARSED = -1


class Model:
    """It answers yes or no, knows something, and leans towards no. Its train samples come first."""

    def __init__(self, truth, rng):
        self.truth = truth
        self.rng = rng
        self.sign = rng.choice([-1, 1], 2 * SAMPLES)  # 1 where the answer is yes
        lean = -2.0 if truth == "bias only" else -0.3
        self.logit = self.sign * rng.normal(0.8, 1.5, 2 * SAMPLES) + lean
        self.rambles = rng.random(2 * SAMPLES) < (0.3 if truth == "format only" else 0)
        self.baseline = self.scores(self.logit, self.rambles)

    def scores(self, logit, rambles):
        return np.where(rambles, UNPARSED, logit * self.sign > 0)

    def chosen(self, is_random):
        """Return the test scores of the cell that is best on train. Every vector also adds noise."""
        power = self.rng.normal(1, 0.2)
        cells = []
        for strength in STRENGTHS:
            logit = self.logit + 0.3 * strength * self.rng.normal(size=2 * SAMPLES)
            rambles = self.rambles & (is_random or self.rng.random(2 * SAMPLES) > strength)
            if self.truth == "bias only" and not is_random:
                logit += 1.5 * strength
            if self.truth == "any direction" or (self.truth == "real gain" and not is_random):
                logit += 0.6 * power * strength * self.sign
            cells.append(self.scores(logit, rambles))
        return max(cells, key=lambda scores: (scores[:SAMPLES] == 1).sum())[SAMPLES:].tolist()

    def bias_control(self):
        outcomes = []
        for logit, sign, score in zip(self.logit, self.sign, self.baseline, strict=True):
            options = [bias.Option(logit, sign > 0, ("yes",)), bias.Option(0, sign < 0, ("no",))]
            outcomes.append(bias.Outcome(0) if score == UNPARSED else bias.Outcome(score, options))
        offsets = bias.fit(outcomes[:SAMPLES], is_graded=False)
        test = bias.Outcomes(outcomes[SAMPLES:], is_graded=False)
        scores = test.scores(test.shifted(offsets)).tolist()
        return {"offsets": list(offsets.items()), "scores": scores, "samples": [str(n) for n in range(SAMPLES)]}


def verdicts(truth, draws, root):
    """Count the verdicts of so many independent studies."""
    job = Job()
    for draw in range(draws):
        model = Model(truth, np.random.default_rng([TRUTHS.index(truth), draw]))
        place = {"study": f"s{draw}", "model": "m", "dataset": f"d{draw}"}
        baseline = model.baseline[SAMPLES:].tolist()
        job.result(baseline, model.chosen(is_random=False), **place)
        for seed in range(3):
            params = json.dumps({"seed": seed, "length": "unit"})
            job.result(baseline, model.chosen(is_random=True), method="random", params=params, **place)
        job.add("offsets", **place, **model.bias_control(), fitted_at=WHEN)
    with job.open(root) as connection:
        return Counter(
            verdict for (verdict,) in connection.sql("SELECT verdict FROM results WHERE method != 'random'").fetchall()
        )


if __name__ == "__main__":
    for truth in TRUTHS:
        with tempfile.TemporaryDirectory() as folder:
            print(truth, dict(verdicts(truth, 500, Path(folder))), flush=True)

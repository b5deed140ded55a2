"""A warehouse of made-up scores, written row by row as a run would write them."""

import json
from datetime import datetime
from itertools import count

import warehouse
from warehouse.writer import writing

WHEN, KEYS = datetime(2027, 1, 1), count(1)


def right_and_wrong(fixed, broken, unchanged):
    """Return the baseline's scores and the cell's."""
    return [0] * fixed + [1] * (broken + unchanged), [1] * fixed + [0] * broken + [1] * unchanged


class Job:
    def __init__(self, name="j", test="exact", about=lambda number: {}):
        """`about` gives a sample's images, group or question, where they are not its own."""
        self.about = about
        self.metric = "exact"
        self.name, self.test, self.manifest = name, test, next(KEYS)
        self.rows, self.splits, self.baselines = {}, {}, {}

    def add(self, relation, **row):
        if (row := row | {"manifest": self.manifest}) not in self.rows.setdefault(relation, [])[-50:]:
            self.rows[relation].append(row)

    def score(self, cell, place, split, scores, reply="ok"):
        """None is a sample with no answer, and a negative score an unparsed reply."""
        if (key := (place["model"], place["dataset"], split)) not in self.splits:
            self.splits[key] = [next(KEYS) for _ in scores]
            asked = {"rubric": 0, "images": [], "golds": ["1"], "choices": []}
            for number, sample in enumerate(self.splits[key]):
                row = place | asked | {"split": split, "sample": str(number), "input": sample, "watched": []}
                row |= {"question": f"{place['dataset']} {number}?", "metric": self.metric, "manifest": self.manifest}
                self.rows.setdefault("samples", []).append(row | self.about(number))
        for sample, score in zip(self.splits[key], scores, strict=True):
            if score is not None:
                row = {
                    "cell": cell,
                    "input": sample,
                    "rubric": 0,
                    "runtime": "",
                    "reply": reply,
                    "score": max(score, 0),
                }
                for relation in ("replies", "scores"):
                    self.rows.setdefault(relation, []).append(row | {"outcome": "unparsed" if score < 0 else "ok"})

    def result(self, baseline, steered, train=None, kind="grid", reply="ok", dtype="float32", **labels):
        """With no steered scores, no cell has been chosen yet. `train` holds both sets of scores there."""
        self.metric = labels.pop("metric", "exact")
        cell = {
            "study": "s",
            "model": "m",
            "dataset": "d",
            "concept": "c",
            "method": "probe",
            "target": "text",
        } | labels
        place = {name: cell[name] for name in ("study", "model", "dataset")}
        run = {"engine": "fork", "dtype": dtype, "search": "full", "params": "{}"}
        cell = {"layer": 3, "alpha": 0.5, "tuned_on": cell["dataset"], "cell": next(KEYS)} | run | cell
        self.add(
            "studies",
            study=place["study"],
            kind=kind,
            family=labels.get("family", place["study"]),
            position=0,
            test=self.test,
        )
        sources = {"checkpoint": cell["model"], "source": cell["dataset"], "tuning_source": cell["tuned_on"]}
        self.add("slots", **cell | sources, metric=self.metric, position=len(self.rows.get("slots", [])))
        unsteered = self.baselines.setdefault((place["model"], dtype), next(KEYS))
        for split, scores in {"test": baseline, **({"train": train[0]} if train else {})}.items():
            self.add("cells", **place, **run, cell=unsteered, split=split, method="baseline")
            if (place["model"], place["dataset"], split) not in self.splits:
                self.score(unsteered, place, split, scores, "unsteered")
        if train:
            self.add("cells", **cell, split="train")
            self.score(cell["cell"], place, "train", train[1])
        if steered:
            self.add("selections", **cell, split="test", selected_on="train", chosen_at=WHEN)
            self.score(cell["cell"], place, "test", steered, reply)
        return self

    def open(self, root):
        job = {"job": self.name, "digest": 0, "submitted_at": WHEN, "resolved": json.dumps({"name": self.name})}
        self.add("manifests", **job, is_whole=True)
        with writing(root) as writer:
            for relation, rows in self.rows.items():
                writer.add_rows(relation, rows)
        return warehouse.open(root, described=False)


def rows(connection, query):
    return connection.sql(query).to_arrow_table().to_pylist()

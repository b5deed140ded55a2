"""How each kind of study, the catalogue and the command line's options shape a plan."""

from pathlib import Path

import pytest

from orchestrator.job.file import JobFile
from orchestrator.job.schema import JobSpec
from orchestrator.studies.plan import Options, make_plan
from workers.hardware import Hardware

CPU = Hardware({"cpu": False})


def plan(project, *changes, **options):
    return make_plan(project.job, CPU, Options(changes=changes, **options))


def test_catalogue_names_bring_defaults_that_the_job_may_override():
    job = JobSpec.model_validate(
        {
            "name": "j",
            "models": {"paligemma2-10b": {"alphas": {"sae": 5}}, "mine": {"path": "idefics3-8b"}},
            "datasets": {"chartqa": None, "clevr": {"file": "own.csv", "metric": "exact", "concept": "entity"}},
            "studies": {"s": {}},
        }
    )
    large, mine = job.models.values()
    assert (large.layers, large.alphas["sae"], large.alphas["probe"][-1]) == (list(range(15, 31)), [5], 60)
    assert (mine.path, mine.sae.format) == ("HuggingFaceM4/Idefics3-8B-Llama3", "llamascope")
    assert (job.datasets["chartqa"].metric, job.datasets["clevr"].instruction) == ("relaxed", "")


def test_the_small_paper_has_the_full_papers_kinds_of_study_once_an_sae_is_supplied(tmp_path):
    (tmp_path / "with_sae.yaml").write_text(JobFile.locate(Path("small_paper")).read_text().replace("\n##", "\n"))
    small, full = (
        JobSpec.model_validate(JobFile.read(job).document) for job in (tmp_path / "with_sae.yaml", Path("full_paper"))
    )
    assert {s.get("kind") for s in small.studies.values()} == {s.get("kind") for s in full.studies.values()}
    assert set(small.studies["main"]["methods"]) == set(full.studies["main"]["methods"])


def test_a_changed_or_limited_run_has_a_name_of_its_own(project):
    plans = [plan(project), plan(project, limit=2), plan(project, "seed=1"), plan(project, "seed=2")]
    assert len({each.name for each in plans}) == 4
    assert plan(project, "seed=1", "name=mine").name == "mine"
    assert [len(stage.samples) for stage in plans[1].stages] == [2, 2]


def test_set_changes_only_the_entry_that_it_names(project):
    project.edit("job.yaml", "  main:", "  main: &main")
    project.job.write_text(project.job.read_text() + "  twin: *main\n")
    studies = plan(project, "studies.twin.alphas=[3]").studies
    assert [len(studies[name][0].stages[0].cells) for name in ("main", "twin")] == [13, 7]


def test_only_resolves_nothing_that_other_studies_need(project):
    changes = ["models.lost={path: ./lost}", "studies.main.models=tiny", "studies.other={models: lost}"]
    assert plan(project, *changes).missing
    assert not plan(project, *changes, only=["main"]).missing


def test_the_control_gets_the_search_of_each_real_length_for_each_seed(project):
    changes = [
        "methods=[mean_shift, probe, random]",
        "alphas={mean_shift: 1, probe: [5, 6]}",
        "targets=text",
        "seeds=2",
    ]
    groups = plan(project, *(f"studies.main.{change}" for change in changes)).stages[0].groups
    points = [[(cell.change.layer, cell.change.alpha) for cell in group] for group in groups]
    assert points[2:] == [points[0]] * 2 + [points[1]] * 2
    assert [group[0].change.recipe.params["length"] for group in groups[2:]] == ["mean_shift"] * 2 + ["unit"] * 2


def test_an_instruction_goes_between_the_lead_and_the_question(project):
    changes = ["models.tiny.prefix=en", "datasets.mine.instruction=Say.", "datasets.mine.concept=counting"]
    train = plan(project, *changes, "studies.main.methods=prompt").stages[0]
    assert train.cells[1].change.edit(train.samples[0]).text == "en Say. Count the objects carefully. How many, #0?"


@pytest.mark.slow
def test_any_grid_can_replace_at_the_last_position_or_borrow_from_its_rows(project, ray_address):
    project.edit("questions.jsonl", '"answer"', '"donor": "1 2 3", "contrast": "a b c", "answer"')
    study = (
        "{methods: [mean_shift, task_vector, diff_mean], operation: replace, targets: last, layers: 0..3, alphas: 2}"
    )
    project.run("submit", project.job, "--address", ray_address, "--set", f"studies.main={study}")
    assert project.sql("SELECT method, alpha, params, n FROM results ORDER BY ALL") == [
        ("diff_mean", 1, {}, 3),
        ("mean_shift", 2, {"operation": "replace"}, 3),
        ("task_vector", 1, {}, 3),
    ]


def test_lora_has_the_papers_grid_and_validates_on_samples_that_it_never_trained_on(project):
    validation, test = plan(project, "studies.main={kind: lora, layers: 1..2}").stages
    [cells] = validation.groups
    fitted, held, tested = (
        {s.id for s in part} for part in (cells[0].change.samples, validation.samples, test.samples)
    )
    assert (len(cells), len(fitted), len(held), len(fitted | held | tested)) == (18, 7, 2, 12)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--only", "mian"], "did you mean 'main'?"),
        (["--set", "studies.main.layer=3"], "--set: studies.main.layer: unknown key 'layer'"),
        (["--set", "layers"], "expected KEY=VALUE"),
        (["--set", "seed=[1"], "--set seed, line 1: expected"),
        (["--set", "models=[paligemma2-3]"], "did you mean 'paligemma2-3b'?"),
        (["--set", "studies.main.layers=null"], "add 'layers'"),
        (["--set", "studies.main.alphas={probe: 1}"], "add 'alphas' for mean_shift"),
        (["--set", "studies.main.methods=prompt"], "orchestrator instructions"),
        (["--set", "studies.t={kind: transfer, from: t, datasets: mine}"], "unknown grid or lora study 't'"),
        (
            ["--set", "studies.main.concepts=red", "--set", "studies.t={kind: transfer, from: main, datasets: mine}"],
            "needs one source",
        ),
        (["--set", "studies.main.methods=diff_mean"], "needs 'donor' and 'contrast' in every row"),
        (["--set", "datasets.mine.chat=false"], "leave 'chat' on"),
        (["--set", "studies.s={kind: similarity, evaluation: 99999}"], "must leave 30"),
        (["--set", "studies.k={kind: knockout, layers: 3}"], "layer 3 is out of range"),
        (["--set", "studies.c={kind: colour, trials: [{picture: red, concept: red, words: red}]}"], "picture"),
    ],
)
def test_a_mistake_in_a_study_or_an_option_is_named(project, words, message):
    result = project.call("plan", project.job, *words)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(("winner", "target"), [(0, "text"), (-1, "image")])
def test_a_transfer_tests_the_target_that_wins_on_validation(project, winner, target):
    class Rigged:
        def select(self, stage, choices):
            selected[stage.split] = [choice.cell.labels["target"] for choice in choices]

        def sweep(self, stage):
            yield lambda: True
            return [group[winner if stage.split == "validation" else 0] for group in stage.groups]

        def test(self, stage, tuning):
            return self.sweep(stage)

        def outcome(self, experiment):
            return experiment.run(self)

    selected, options = {}, Options(changes=["studies.on={kind: transfer, from: main, datasets: mine}"])
    [transfer] = make_plan(project.job, Hardware({"cpu": False}), options).studies["on"]
    list(transfer.run(Rigged()))
    assert selected == {"validation": ["text", "image"], "test": [target]}

"""jobs/full_paper.yaml itself, with only its sizes and its sources' addresses changed, on made-up GPUs."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from steering.catalogue.models import MODELS, OUTLINES
from steering.registry import BENCHMARKS
from tests import made_up_gpus, servers, stand_ins, tiny
from tests.project import Project, compile_latex

pytestmark = pytest.mark.slow

SECRET, LIMIT, WORKERS = "sk-not-for-the-warehouse", 3, 2
SIZES = [
    "models.*.layers=1..2",
    "models.*.alphas={mean_shift: [1, 4], probe: 9, sae: 9}",
    "models.*.sae.top=1",
    "datasets.*.max_new_tokens=1",  # One letter or digit is often a readable answer.
    "datasets.coco_captions.max_new_tokens=6",
    "studies.main.instructions=3",
    "studies.lora={kind: lora, datasets: [cv_relation, cv_count], ranks: [1, 2], alphas: 8, rates: 0.05}",
    "studies.colour.layers=3",
    "studies.colour.alphas=[25, 200]",
    "studies.control.seeds=2",
]


class Paper(Project):
    program = made_up_gpus.command([80, 1, 24])

    def __init__(self, folder, hub, neuronpedia, llm):
        self.warehouse, self.hub, self.llm = folder / "results", hub, llm
        sources = [f"judge.url={llm.url}", f"judge.neuronpedia={neuronpedia.url}", "judge.key_variable=JUDGE_KEY"]
        self.options = ["--limit", LIMIT, *(word for change in SIZES + sources for word in ("--set", change))]
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "HF_"))}
        caches = {"HF_HOME": str(folder / "hf"), "XDG_CACHE_HOME": str(folder / "cache")}
        self.environment = inherited | caches | {"HF_ENDPOINT": hub.url, "JUDGE_KEY": SECRET, "HF_TOKEN": SECRET}

    def command(self, name, *words, code=0, **variables):
        return self.run(name, "full_paper", *self.options, *words, code=code, env=self.environment | variables)


@pytest.fixture(scope="module")
def paper(tmp_path_factory, checkpoint, benchmarks):
    models = benchmarks.parent / "models"
    for repo, (config, _) in OUTLINES.items():
        shutil.copytree(checkpoint(config["model_type"]).location, models / repo)
    for sae in (model["sae"] for model in MODELS.values()):
        for layer in range(tiny.DEPTH):
            getattr(stand_ins, f"write_{sae['format']}")(models / sae["path"], layer)
    with servers.Hub(benchmarks.parent) as hub, servers.Neuronpedia() as neuronpedia, servers.Llm() as llm:
        paper = Paper(tmp_path_factory.mktemp("paper"), hub, neuronpedia, llm)
        hub.gated = {"google/gemma-2-9b", "google/paligemma2-3b-mix-448", "HuggingFaceM4/ChartQA"}
        paper.refused = paper.command("plan", code=2, JUDGE_KEY="")
        hub.gated = set()
        paper.planned = paper.command("plan")
        wholes = [path for path, headers, _ in hub.requests if headers["Method"] == "GET" and "Range" not in headers]
        paper.downloaded_by_plan = [path for path in wholes if path.endswith((".safetensors", ".npz"))]
        paper.command("fetch")
        llm.troubles, neuronpedia.troubles = [404, 429, 503], [429, 500]
        paper.asked_when_fetched = len(hub.requests)
        paper.submitted = paper.command("submit", "--workers", WORKERS)
        paper.asked_by_submit = [path for path, _, _ in hub.requests[paper.asked_when_fetched :]]
        yield paper


def test_plan_names_all_missing_access_at_once_and_still_gives_the_cost(paper):
    assert paper.refused.stderr.count("is gated: accept its terms") == 3
    assert "JUDGE_KEY is not set" in paper.refused.stderr
    assert re.search(r"real_world +[\d,]+ +0 +[\d,]+ +[\d.]+ ", paper.refused.stdout)


def test_a_card_that_is_too_small_is_left_out_and_each_test_pair_comes_from_one_kind(paper):
    assert "has 1.0 GB free on its Made-up 1.0 GB, so it is left out of" in paper.submitted.stderr
    cards = "SELECT DISTINCT split_part(runtime, ',', 1) FROM answers WHERE split = 'test' ORDER BY ALL"
    assert paper.sql(cards) == [("Made-up 24.0 GB",), ("Made-up 80.0 GB",)]
    kinds = "SELECT count(DISTINCT runtime) FROM answers WHERE split = 'test' GROUP BY study, model, dataset, sample"
    assert set(paper.sql(kinds)) == {(1,)}


def test_plan_gives_the_memory_of_models_and_backbones(paper):
    assert re.search(r"gemma-2-9b +for vectors +float32 ", paper.planned.stdout)


def test_after_fetch_a_submit_asks_the_hub_nothing(paper):
    assert paper.asked_by_submit == []


def test_plan_gives_download_sizes_and_downloads_no_weights(paper):
    assert re.search(r"main .* \d+ MB", paper.planned.stdout)
    assert "The judge gets at most 1,000 questions" in paper.planned.stdout
    assert not paper.downloaded_by_plan


def test_only_the_files_in_use_are_downloaded(paper):
    asked = " ".join(path for path, _, _ in paper.hub.requests)
    assert all(name in asked for name in ("train-00001-of", "Localization/val-", "average_l0_105"))
    assert not any(name in asked for name in ("train-00002-of", "Localization/test-", "average_l0_40"))


def test_every_table_has_all_its_results(paper):
    counts = dict(paper.sql("SELECT study, count(p_value) FROM results GROUP BY ALL"))
    assert counts == {
        "main": 3 * 2 * (3 * 3 + 1),
        "heat_map": 3,
        "cross_task": 4 * 4 * 3,
        "transfer": 3 * 5 * 4,
        "real_world": 3 * 6 * 4,
        "lora": 3 * 2,
        "lora_transfer": 3 * 5,
        "control": 3 * 2 * 2 * 2 * 3,
        "control_transfer": 3 * 5 * 2 * 2,
    }
    assert paper.count("results") == sum(counts.values())
    assert paper.sql("SELECT DISTINCT n FROM results") == [(LIMIT,)]
    assert {dataset for (dataset,) in paper.sql("SELECT dataset FROM results")} == set(BENCHMARKS)


def test_every_figure_has_its_data(paper):
    assert paper.sql("SELECT count(score) FROM cells WHERE study = 'heat_map' AND split = 'train'") == [(1 + 3 * 4,)]
    assert paper.sql("SELECT layer FROM knockout WHERE score NOT NULL ORDER BY ALL") == [(0,), (1,), (2,)]
    assert paper.sql("SELECT count(probability) FROM probabilities") == [(5 * 3 * 3,)]
    assert paper.count("(SELECT DISTINCT model, concept, layer FROM projections)") == 2 * 2 * 2
    assert paper.sql("SELECT count(kept) FROM sae_layers WHERE study = 'sae_features'") == [(3 * 4 * tiny.DEPTH,)]


def test_transfer_keeps_the_layer_and_alpha_and_picks_the_target_on_validation(paper):
    cells = "SELECT model, concept, method, target, layer, alpha, params FROM results WHERE study = "
    assert paper.sql(f"{cells} 'transfer' EXCEPT {cells} 'main'") == []
    steered = "SELECT model, dataset, method, target FROM {} WHERE study = 'transfer' AND layer NOT NULL"
    chosen = steered.format("results") + " ORDER BY ALL"
    best = f"""
        {steered.format("cells")} AND split = 'validation'
        QUALIFY row_number() OVER (
            PARTITION BY model, dataset, method ORDER BY score DESC, list_position(['text', 'image', 'both'], target)
        ) = 1 ORDER BY ALL
    """
    assert paper.sql(chosen) == paper.sql(best)
    assert paper.sql("SELECT DISTINCT tuned_on FROM results WHERE dataset = 'clevr'") == [("cv_count",)]


def test_a_layer_with_no_surviving_feature_is_shown_and_never_run(paper):
    assert paper.sql("SELECT DISTINCT kept, candidates > 0 FROM sae_layers WHERE layer = 2") == [(0, True)]
    assert paper.sql("SELECT DISTINCT layer FROM answers WHERE method = 'sae' AND study != 'colour'") == [(1,)]
    assert re.search(r"\| 2 \| none of \d", next(paper.warehouse.glob("reports/*/report.md")).read_text())
    assert paper.sql("SELECT DISTINCT explanation, kept FROM verdicts ORDER BY ALL") == [
        ("fitting", True),
        ("odd", False),
    ]


def test_each_model_gets_the_authors_prompt(paper):
    prompts = "SELECT DISTINCT model, question FROM answers WHERE dataset = '{}' ORDER BY ALL"
    brief = "Generate a brief one-sentence caption."
    assert [question for _, question in paper.sql(prompts.format("coco_captions"))] == [brief, brief, "caption en"]
    count = "Answer the question by only responding the number. How many items are there in the image?"
    assert [question for _, question in paper.sql(prompts.format("clevr"))] == [count, *[f"answer en {count}"] * 2]


def test_vectors_are_extracted_before_adapters_are_trained(paper):
    assert re.findall("Extracting|Training", paper.submitted.stderr)[:3] == ["Extracting"] * 3


def test_the_report_has_the_papers_tables_and_figures(paper):
    [folder] = (paper.warehouse / "reports").iterdir()
    tables, figures = ({file.stem for file in folder.glob(pattern)} for pattern in ("tables/*.tex", "figures/*.pdf"))
    assert {"main", "transfer", "real_world", "lora", *(f"published-{n}" for n in (1, 2, 3, 5))} <= tables
    for kind in ("heat_map", "matrix", "knockout", "doses", "projections", "sae_features"):
        assert any(kind in name for name in figures)
    assert paper.count("comparison") == paper.count("published") == 3 * (2 * 10 + 11 * 4 + 7)
    assert paper.sql("SELECT DISTINCT test FROM results") == [("bootstrap",)]
    assert paper.sql("SELECT count(control_gain) FROM entries WHERE study = 'transfer'") == [(3 * 5 * 3,)]
    assert "missing" not in (folder / "tables/transfer.csv").read_text()
    assert re.search(r"Workers on .*torch \d", (folder / "index.html").read_text())
    compile_latex(folder)


def test_the_manuals_queries_all_find_something(paper):
    manual = (Path(__file__).parents[3] / "docs/sql.md").read_text()
    queries = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    assert len(queries) >= 10
    assert [query for query in queries if not paper.sql(query)] == []


def test_workers_rarely_load_a_model(paper):
    # At the least: each backbone once, and each model once to train and once to answer.
    assert paper.sql("SELECT model_loads FROM runs")[0][0] <= 3 + WORKERS * 3 * 3


def test_keys_reach_the_judge_and_the_hub_and_nothing_else(paper):
    assert {headers["Authorization"] for _, headers, _ in paper.llm.requests} == {f"Bearer {SECRET}"}
    assert f"Bearer {SECRET}" in {headers.get("Authorization") for _, headers, _ in paper.hub.requests}
    assert SECRET not in paper.submitted.stdout + paper.submitted.stderr
    assert not any(SECRET.encode() in file.read_bytes() for file in paper.warehouse.rglob("*") if file.is_file())
    assert json.loads(paper.sql("SELECT resolved::VARCHAR FROM jobs")[0][0])["parse"] == "strict"


def test_again_it_asks_nobody_and_one_study_alone_leaves_the_others(paper):
    results, asked = paper.sql("FROM results ORDER BY ALL"), (len(paper.hub.requests), len(paper.llm.requests))
    for words in [(), ("--only", "lora_transfer")]:
        assert "Everything was stored already" in paper.command("submit", *words).stderr
        assert paper.sql("FROM results ORDER BY ALL") == results
    assert (len(paper.hub.requests), len(paper.llm.requests)) == asked
    assert paper.sql("SELECT study FROM studies JOIN jobs USING (manifest) ORDER BY ALL") == [
        ("lora",),
        ("lora_transfer",),
    ]

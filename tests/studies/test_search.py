import re
from collections import Counter
from statistics import fmean

import pytest

import gatelab
from gatelab import Gate, InputError, Range
from gatelab.gates.defaults import DEFAULT_GATES, OUTCOME_GATES
from gatelab.metrics.registry import METRICS
from gatelab.studies.overrides import CONFIG_DIRECTORY, merge_overrides
from gatelab.studies.records import TrialRecord
from gatelab.studies.search import compute_search_score, read_sweep
from tests.helpers import run_cli
from tests.studies.workbench import Workbench, load_results


def make_record(score, seed=0):
    if score is None:
        return TrialRecord("key", "data", "gate", seed, "source", {}, {}, status="failed")
    metrics = {"val_balanced_accuracy": score, "balanced_accuracy": 1 - score}
    return TrialRecord("key", "data", "gate", seed, "source", {}, {}, metrics=metrics)


def make_search(*words, **keys):
    (search,) = read_sweep(merge_overrides(words, keys))[1]
    return search


def run_search(search, score=lambda config, seed: 0.5):
    """The configs that a search proposes, when `score` replaces training."""
    configs = []
    while candidates := search.propose():
        for candidate in candidates:
            records = [make_record(score(trial.flat, trial.seed)) for trial in candidate.trials]
            search.report(candidate, records, METRICS["balanced_accuracy"])
            configs.append(candidate.trials[0].flat)
    return configs


class TunableGate(Gate):
    search_space = {"x": Range(0.0, 1.0)}

    def __init__(self, shape, x: float = 0.5):
        super().__init__(shape)


def test_every_built_in_gate_tries_its_default_and_then_distinct_settings_on_every_seed():
    _, searches = read_sweep(merge_overrides(["sweep.trials=6", "seed=3,4"]))
    assert [search.grid.name for search in searches] == [*DEFAULT_GATES, *OUTCOME_GATES]
    for search in searches:
        candidates = search.propose()
        assert len(candidates) == (2 if search.grid.name == "centroid" else 6)
        assert candidates[0].trials[0].setting == {}
        assert len({str(candidate.trials[0].flat) for candidate in candidates}) == len(candidates)
        assert all([trial.seed for trial in candidate.trials] == [3, 4] for candidate in candidates)


def test_a_small_space_is_exhausted_without_repeats():
    configs = run_search(make_search("gate=knn", "sweep.trials=99", "sweep.space.knn.k.high=12"))
    tried = Counter((config["gate.k"], config["gate.metric"]) for config in configs)
    assert tried == Counter((k, metric) for k in range(1, 13) for metric in ("euclidean", "cosine"))


def test_the_search_follows_the_mean_and_not_the_best_seed():
    def score(config, seed):
        x = config["gate.x"]
        return (1.0 if seed == 0 else 0.1) if x > 0.5 else 0.8 - abs(x - 0.2)

    late = [
        config["gate.x"]
        for config in run_search(make_search("sweep.trials=40", gate=TunableGate), score)[20:]
    ]
    assert sum(abs(x - 0.2) < 0.15 for x in late) >= 13  # 6 by chance


def test_a_failed_seed_counts_against_its_setting_and_test_data_does_not_count():
    assert compute_search_score(
        [make_record(0.9), make_record(None), make_record(0.9)], METRICS["balanced_accuracy"]
    ) == float("-inf")
    assert compute_search_score(
        [make_record(0.7), make_record(0.8)], METRICS["balanced_accuracy"]
    ) == pytest.approx(0.75)
    with pytest.raises(InputError, match="no fine_accuracy"):
        compute_search_score([make_record(0.7)], METRICS["fine_accuracy"])


def test_a_larger_budget_begins_with_the_smaller_and_another_seed_differs():
    def list_proposals(*words):
        return run_search(make_search("gate=mlp", *words), lambda config, seed: config["gate.dropout"])

    longest = list_proposals("sweep.trials=18")
    for budget in (3, 10, 13):
        assert list_proposals(f"sweep.trials={budget}") == longest[:budget]
    assert list_proposals("sweep.trials=3", "sweep.seed=1")[1:] != longest[1:3]


def test_a_pinned_setting_is_not_searched_and_commas_give_the_choices():
    words = ["gate=mlp", "train.lr=0.02", "gates.mlp.dropout=0.3,0.4", "sweep.space.mlp.train.lr=1,2"]
    configs = run_search(make_search(*words, "sweep.trials=8"))
    assert len(configs) == 8
    assert {config["train.lr"] for config in configs} == {0.02}
    assert {config["gate.dropout"] for config in configs} == {0.3, 0.4}
    assert len({config["train.weight_decay"] for config in configs}) > 4


def test_yaml_changes_adds_and_removes_parts_of_a_space(tmp_path):
    (tmp_path / "s.yaml").write_text("""
gate: mlp
sweep:
  space:
    knn: {k: [1, 2]}
    mlp:
      hidden: [[8], [16, 8]]
      dropout: null
      train.lr: {high: 5e-3}
      train: {epochs: {low: 2, high: 9}}
""")
    space = make_search(tmp_path / "s.yaml").space
    assert list(map(list, space.pop("gate.hidden"))) == [[8], [16, 8]]
    assert space == {
        "train.lr": Range(1e-3, 5e-3, log=True),
        "train.epochs": Range(2, 9),
        "train.weight_decay": Range(1e-6, 1e-2, log=True),
    }


def test_spaces_can_be_given_on_the_command_line_and_from_python():
    space = make_search(
        "gate=mlp", "sweep.space.mlp.hidden=[8],[9]", "sweep.space.mlp.dropout={low: 0, high: 1}"
    ).space
    assert list(map(list, space["gate.hidden"])) == [[8], [9]]
    assert type(space["gate.dropout"].high) is float
    assert make_search(gate="knn", sweep={"space": {"knn": {"k": Range(2, 4)}}}).space["gate.k"] == Range(
        2, 4
    )


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("sweep.trails=3", "Did you mean 'sweep.trials'"),
        ("sweep.trials=0", "sweep.trials must be above 0"),
        ("sweep.trials=999999", "the limit is"),
        ("sweep.space.kn.k=1,2", "Did you mean 'knn'"),
        ("sweep.space.knn=1", "must name a setting"),
        ("sweep.space.knn.kk=1,2", "Did you mean 'gate.k'"),
        ("sweep.space.knn.k=one,two", "must be of type int"),
        ("sweep.space.knn.k.low=99", "low must not exceed high"),
        ("sweep.space.knn.k.low=0", "log needs it above 0"),
        ("sweep.space.knn.metric.low=1", "have low, high"),
        ("sweep.space.knn.k=0,1", "cannot be built"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_is_written(bench, capsys, word, message):
    assert run_cli("sweep", *bench.get_overrides("gate=knn", word)) == 2
    assert message in capsys.readouterr().err
    assert not bench.out.exists()


def test_compare_points_a_sweep_config_to_sweep():
    with pytest.raises(InputError, match="is for gatelab sweep"):
        gatelab.compare("quick")


@pytest.mark.parametrize(
    "path", sorted((CONFIG_DIRECTORY / "sweeps").glob("*.yaml")), ids=lambda path: path.stem
)
def test_shipped_sweeps_are_described_and_valid(path):
    assert re.match(r"# \w.+\.\n", path.read_text())
    assert all(len(search.propose()) > 1 for search in read_sweep(merge_overrides([path.stem]))[1])


def test_sweep_replays_extends_and_accepts_another_gate_for_any_job_count(bench):
    gatelab.sweep(*bench.get_overrides("seed=0", "sweep.trials=9"))
    assert len(bench.take_seeds()) == 9
    gatelab.sweep(*bench.get_overrides("seed=0", "sweep.trials=9"))
    assert bench.take_seeds() == []
    gatelab.sweep(*bench.get_overrides("seed=0", "sweep.trials=13"))
    assert len(bench.take_seeds()) == 4

    gatelab.sweep(
        *bench.get_overrides("seed=0", "sweep.trials=13", "jobs=2", f"out={bench.directory / 'parallel'}")
    )
    assert len(bench.take_seeds()) == 13
    assert load_results(bench.directory / "parallel") == load_results(bench.out)

    results = gatelab.sweep(*bench.get_overrides("seed=0", "sweep.trials=13", f"gate=centroid,{bench.gate}"))
    assert bench.take_seeds() == []
    assert Counter(record.gate for record in results.study.load_records()) == {"Watched": 13, "centroid": 2}


def test_the_verdict_of_a_sweep_names_the_best_mean_on_validation_data(tmp_path):
    bench = Workbench(tmp_path)
    results = gatelab.sweep(*bench.get_overrides("seed=0,1", "sweep.trials=5"))
    scores = {}
    for each in results.study.load_records():
        scores.setdefault(each.config["gate.noise"], []).append(each.metrics["val_balanced_accuracy"])
    assert results.verdict.winner.records[0].config["gate.noise"] == max(
        scores, key=lambda n: fmean(scores[n])
    )
    assert len(results.table) == 10
    assert (bench.out / "report.html").exists()

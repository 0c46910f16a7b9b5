import csv

import pytest
from omegaconf import OmegaConf
from safetensors.torch import save_file

import torchbgs
from experiments import fit_gain, table_counts, tables
from experiments.table_layouts import compute_gains
from tests.dataset_fixtures import count_with_loop, write_sequence
from tests.model_factories import create_conv_weights

VIDEO_SEEDS = {"canoe": 1, "boats": 2, "busStation": 3, "Videos/video2": 4, "Camouflage": 5}


@pytest.fixture(scope="module")
def working_directory(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("tables")
    for name, seed in VIDEO_SEEDS.items():
        write_sequence(working_directory / "set" / name, seed=seed, contrast=30)
    save_file(
        dict(zip(["features.0.weight", "features.0.bias"], create_conv_weights())),
        working_directory / "vgg.safetensors",
    )
    return working_directory


def run_table(working_directory, table, *overrides):
    weights = [f"++refine.{name}.weights={working_directory}/vgg.safetensors" for name in ("paper", "fitted")]
    paths = [str(working_directory / "set"), "--out", str(working_directory)]
    tables.main([*paths, f"table={table}", "compile=false", *weights, *overrides])
    assert (working_directory / f"{table}.png").exists()
    with (working_directory / f"{table}.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))


def compute_f_measure(model, video):
    return count_with_loop(model, seed=VIDEO_SEEDS[video], contrast=30).f_measure


def test_shared_refined_frames_score_as_the_refined_models_do(working_directory):
    rows = [row for row in run_table(working_directory, "refinement_8") if row["Video"] == "canoe"]
    actual = {(row["Input"], row["Source"]): row["F-measure"] for row in rows}
    inner, weights = torchbgs.GrimsonGMM(), working_directory / "vgg.safetensors"
    models = {
        "plain": inner,
        "paper": torchbgs.ConvRefined.paper(inner, weights),
        "paper_ssim": torchbgs.ConvRefined.paper(inner, weights, metric="ssim"),
        "fitted": torchbgs.ConvRefined(inner, weights),
    }
    for input_name, model in models.items():
        assert actual[input_name, "ours"] == compute_f_measure(model, "canoe") > 0
    assert actual["paper", "published"] == 0.5655


def test_mean_states_its_coverage_and_counts_are_cached(working_directory, monkeypatch):
    ours, published = run_table(working_directory, "refinement_4", "models=[grimson]")[:2]
    assert (ours["Source"], published["Source"]) == ("ours, 2 of 6 videos", "published, all 6 videos")
    assert ours["F-measure"] == pytest.approx(
        sum(compute_f_measure(torchbgs.GrimsonGMM(), video) for video in ("canoe", "boats")) / 2
    )
    page = (working_directory / "refinement_4.md").read_text()
    assert "boats" in page and "busStation" not in page
    monkeypatch.delattr(table_counts, "count_pixels")
    rows = run_table(working_directory, "refinement_5")
    assert {"paper", "fitted", "NeRM"} < {row["Input"] for row in rows}


def test_gains_of_table_4_equal_table_5():
    means, gains = (
        OmegaConf.load(tables.CONFIG_DIRECTORY / f"table/refinement_{number}.yaml").published.grimson
        for number in (4, 5)
    )
    assert compute_gains(means.plain, means.paper) == pytest.approx(list(gains.paper), abs=0.05)


def test_published_values_are_compared_on_the_same_videos_only(working_directory):
    rows = run_table(working_directory, "fwfc_2", "models=[gmm,MOG2]")
    published = {row["Video"]: row["fwfc_paper"] for row in rows if row["Source"] == "published"}
    assert published["Videos/video2"] == published["Mean of the 1 that the paper has"] == 0.96
    assert published["Mean of the paper's 16"] == 0.87
    assert not {"Camouflage", "Mean of these 5"} & set(published)
    assert all(row["gmm"] == pytest.approx(row["MOG2"], abs=0.01) for row in rows if row["Source"] == "ours")


@pytest.mark.parametrize("table", ["refinement", "refinement_7"])
def test_remaining_tables_list_every_input(working_directory, table):
    rows = run_table(working_directory, table, "models=[grimson]")
    assert {row["Input"] for row in rows} == {"plain", "grey", "paper", "fitted"}


def test_fit_gain_scores_the_second_half(working_directory):
    row, _ = fit_gain.main(
        [str(working_directory / "set/canoe"), "model=fwfc", "rounds=1", "epochs=1", "compile=false"]
    )
    assert row["Reduction of 1 - F"] == pytest.approx(1 - (1 - row["F after"]) / (1 - row["F before"]))

"""Training: the schedule, the seed, and a run that is interrupted or paused."""

import pytest
import torch

from fimbria_models.cli import main
from fimbria_models.networks import unet
from fimbria_models.training import curves, schedule
from fimbria_models.training import run as runs
from fimbria_models.training.schedule import Epoch
from fimbria_models.training.session import Session


def test_both_networks_learn_the_drawn_glands(run, plan):
    lesion, epithelium = (runs.best(run, network) for network in plan.networks)
    assert len(lesion.history()) == 4 and min(lesion.outcome().dice.values()) > 0.8
    assert epithelium.outcome().dice["epithelium"] > 0.9
    assert (lesion.folder / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_frozen_statistics_stay_those_of_the_parent(run, plan):
    parent, child = (runs.best(run, network).weights() for network in plan.networks)
    statistics = [name for name in parent if name.endswith("running_mean")]
    assert statistics and all(torch.equal(parent[name], child[name]) for name in statistics)


def test_five_decoder_blocks_give_the_librarys_own_unet(plan):
    model = unet.UNet(plan.networks[0].model_copy(update={"decoder_channels": [8] * 5})).eval()
    rgb = torch.rand(1, 3, 64, 96)
    assert torch.equal(model(rgb), model.net((rgb - model.mean) / model.std))


@pytest.mark.parametrize(("best_dice", "best_loss", "epochs"), [(10, 30, 80), (150, 150, 150)])
def test_the_papers_schedule(stic, best_dice, best_loss, epochs):
    plan, history = stic.networks[0].schedule, []
    while not schedule.finished(plan, history):
        number = len(history) + 1
        scores = {"epithelium": min(number, best_dice) / 200}
        history.append(Epoch(schedule.rate(plan, history, 0), 0, -min(number, best_loss), scores))
    halved = [1e-4] * (best_dice + 25) + [5e-5] * 25 + [2.5e-5] * 25
    assert [epoch.learning_rate for epoch in history] == halved[:epochs]
    assert schedule.kept(plan, history) + 1 == best_dice


@pytest.fixture
def train(recipe_path, data, tmp_path, monkeypatch):
    """A very short run. It returns the exit code."""
    monkeypatch.setattr(curves, "draw", lambda *_: None)

    def command(name, *more):
        arguments = ["--data", str(data), "--run", str(tmp_path / name), "--device", "cpu"]
        return main(["train", str(recipe_path), *arguments, "--set=schedule.iterations=1", *more])

    return command


def weights(folder, plan):
    model = runs.best(folder, plan.network("epithelium")).model()
    return torch.nn.utils.parameters_to_vector(model.parameters())


def test_the_seed_alone_decides_the_weights(train, plan, tmp_path, monkeypatch):
    assert train("whole") == train("other", "--set=seed=8") == 0
    validate, calls = Session._validate, []

    def interrupted(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return validate(*arguments)

    monkeypatch.setattr(Session, "_validate", interrupted)
    assert (train("resumed"), train("resumed", "--workers=1")) == (130, 0)
    # Only the interrupted one of the five epochs was done twice.
    assert len(calls) == 6
    whole, other, resumed = (weights(tmp_path / it, plan) for it in ("whole", "other", "resumed"))
    assert torch.equal(whole, resumed) and not torch.equal(whole, other)


def test_a_run_goes_on_only_with_its_own_recipe(train, capsys):
    assert (train("run"), train("run", "--set=schedule.learning_rate=0.5")) == (0, 2)
    assert "learning_rate = 0.01, and the recipe now has 0.5" in capsys.readouterr().err


def test_corrections_to_the_mined_regions_are_trained_on(train, plan, tmp_path, capsys):
    options = ["--set=mining={rounds=1, min_area_um2=10}", "--review"]
    for name in ("kept", "deleted"):
        assert train(name, *options) == 0
    hard = tmp_path / "deleted" / "lesion" / "round-1" / "hard"
    assert f"Correct the regions in {hard}" in capsys.readouterr().out
    first, *others = sorted(hard.glob("*.geojson"))
    assert all("case2" not in path.name for path in others)
    first.rename(hard / "copy.geojson")
    assert train("deleted", *options) == 2 and "copy.geojson" in capsys.readouterr().err
    for path in list(hard.glob("*.geojson")):
        path.unlink()
    assert train("kept", *options) == train("deleted", *options) == 0
    kept, deleted = (runs.Round(tmp_path / it, plan.networks[0], 1) for it in ("kept", "deleted"))
    assert kept.history() != deleted.history()


def test_mining_ends_when_a_round_gains_nothing(train, tmp_path, monkeypatch):
    scores = iter([0.5] * 4 + [0.6] * 4 + [0.55] * 4 + [0.5, 0.5])
    monkeypatch.setattr(Session, "_validate", lambda *_: (1.0, {"any": next(scores)}))
    assert train("run", "--set=mining={rounds=5, schedule.decay='plateau'}") == 0
    done = sorted(
        str(path.parent.relative_to(tmp_path / "run")) for path in tmp_path.rglob("weights.pt")
    )
    assert done == [
        *(f"epithelium/round-{n}" for n in (0, 1)),
        *(f"lesion/round-{n}" for n in (0, 1, 2)),
    ]

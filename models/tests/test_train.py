"""Training."""

import json
from pathlib import Path

import pytest
import torch

from fimbria_models import fields, unet
from fimbria_models.cli import main
from fimbria_models.recipe import Phase, Recipe
from fimbria_models.train import train


def test_both_networks_learn_the_drawn_glands(run: Path) -> None:
    lesion = json.loads((run / "lesion.json").read_text())
    epithelium = json.loads((run / "epithelium.json").read_text())
    assert [phase["step"] for phase in lesion] == [70, 80]
    assert min(lesion[-1]["dice"].values()) > 0.8
    assert epithelium[-1]["dice"]["epithelium"] > 0.9


def test_frozen_statistics_stay_those_of_the_parent(run: Path, plan: Recipe) -> None:
    parent, child = (unet.load(network, run).state_dict() for network in plan.networks)
    statistics = [name for name in parent if name.endswith("running_mean")]
    assert statistics
    assert all(torch.equal(parent[name], child[name]) for name in statistics)


def test_the_seed_decides_the_weights(data: Path, plan: Recipe, tmp_path: Path) -> None:
    network = plan.networks[0].model_copy(update={"phases": [Phase(steps=2, patch=64, batch=2)]})
    training = fields.load(data, plan.data, "train")

    def weights(seed: int) -> torch.Tensor:
        seeded = plan.model_copy(update={"seed": seed})
        train(seeded, network, training, training[:1], tmp_path, torch.device("cpu"))
        return torch.nn.utils.parameters_to_vector(unet.load(network, tmp_path).parameters())

    first = weights(1)
    assert torch.equal(first, weights(1))
    assert not torch.equal(first, weights(2))


def test_five_decoder_blocks_give_the_librarys_own_unet(plan: Recipe) -> None:
    model = unet.UNet(plan.networks[0].model_copy(update={"decoder_channels": [8] * 5})).eval()
    rgb = torch.rand(1, 3, 64, 96)
    assert torch.equal(model(rgb), model.net((rgb - model.mean) / model.std))


def test_a_network_cannot_start_from_an_untrained_one(
    recipe_path: Path, data: Path, tmp_path: Path, capsys: pytest.CaptureFixture[str]
) -> None:
    arguments = ["--data", str(data), "--run", str(tmp_path), "--only", "epithelium"]
    assert main(["train", str(recipe_path), *arguments]) == 2
    assert "train 'lesion' first" in capsys.readouterr().err

"""The `fimbria-models` command. Subcommands import what they need: PyTorch loads slowly."""

import argparse
import json
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from . import fields, recipe
from .errors import Refusal


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs one subcommand. Returns 0, or 2 where the input was refused."""
    options = _parser().parse_args(arguments)
    try:
        options.action(recipe.load(options.recipe), options)
    except (Refusal, OSError) as error:
        print(f"fimbria-models: {error}", file=sys.stderr)
        return 2
    return 0


def _train(plan: recipe.Recipe, options: argparse.Namespace) -> None:
    import torch

    from .train import train

    if options.threads:
        torch.set_num_threads(options.threads)
    gpu = torch.cuda.is_available()
    if options.device == "cuda" and not gpu:
        raise Refusal("--device cuda was asked for, and PyTorch finds no GPU")
    device = torch.device("cuda" if gpu and options.device != "cpu" else "cpu")
    networks = [plan.network(options.only)] if options.only else plan.networks
    training = fields.load(options.data, plan.data, "train")
    validation = fields.load(options.data, plan.data, "val")
    print(f"{len(training)} training and {len(validation)} validation fields, on {device}")
    for network in networks:
        history = train(plan, network, training, validation, options.run, device)
        text = json.dumps([asdict(progress) for progress in history], indent=2)
        (options.run / f"{network.name}.json").write_text(text + "\n")


def _export(plan: recipe.Recipe, options: argparse.Namespace) -> None:
    from . import bundle

    validation = fields.load(options.data, plan.data, "val")
    for stage in bundle.fill(options.bundle, plan, options.run, validation):
        print(f"{stage.path}: {stage.size / 1e6:.1f} MB, within {stage.error:.4f} of PyTorch")


def _measure(plan: recipe.Recipe, options: argparse.Namespace) -> None:
    from . import measure

    split = fields.load(options.data, plan.data, options.split)
    command = [options.fimbria, "analyze", "--model", options.bundle]
    if options.threads:
        command += ["--threads", str(options.threads)]
    figures = measure.run(command, split, plan.data, options.area, options.out)
    text = json.dumps({"split": options.split} | asdict(figures), indent=2)
    (options.out / "figures.json").write_text(text + "\n")
    print(text)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("recipe", type=Path, help="the recipe, a TOML file")
    common.add_argument("--data", type=Path, required=True, help="the folder of images and masks")
    parser = argparse.ArgumentParser(
        prog="fimbria-models", description="Train, export and measure a Fimbria bundle's networks."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    train = commands.add_parser("train", parents=[common], help="train the recipe's networks")
    train.add_argument("--run", type=Path, required=True, help="the folder for the weights")
    train.add_argument("--only", metavar="NETWORK", help="train this network alone")
    train.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    train.add_argument("--threads", type=_positive, help="CPU threads (default: all)")
    train.set_defaults(action=_train)

    export = commands.add_parser("export", parents=[common], help="put weights into a bundle")
    export.add_argument("--run", type=Path, required=True, help="the folder that train wrote")
    export.add_argument("--bundle", type=Path, required=True, help="a folder with a bundle.toml")
    export.set_defaults(action=_export)

    measure = commands.add_parser(
        "measure", parents=[common], help="measure a bundle through `fimbria analyze`"
    )
    measure.add_argument("--bundle", required=True, help="a bundle's folder, or `demo`")
    measure.add_argument("--out", type=Path, required=True, help="a new folder for the results")
    measure.add_argument("--split", choices=["train", "val", "test"], default="val")
    measure.add_argument("--area", default="epithelium", help="the finding that the masks show")
    measure.add_argument("--fimbria", default="fimbria", help="the program (default: from PATH)")
    measure.add_argument("--threads", type=_positive, help="passed on to `fimbria analyze`")
    measure.set_defaults(action=_measure)
    return parser

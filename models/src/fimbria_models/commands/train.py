"""`train`."""

import argparse
import os
from pathlib import Path

from ..data import cohort
from ..errors import Refusal
from . import common

_MOST_WORKERS = 16


def add(commands: common.Commands) -> None:
    parser = common.command(commands, "train", _train)
    common.add_data(parser)
    parser.add_argument("--run", type=Path, required=True, help="the folder for the weights")
    parser.add_argument(
        "--review", action="store_true", help="stop after each mining, for its regions' correction"
    )
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument(
        "--workers",
        type=common.positive,
        help="processes that cut patches (default: one a core beside a GPU, else none)",
    )


def _train(options: argparse.Namespace) -> None:
    """Train the recipe's networks, or go on where a run stopped"""
    plan, samples = common.data(options, "train", "val")

    import torch

    from ..training.pipeline import Pipeline
    from ..training.session import Machine

    common.start_torch(options)
    on_gpu = options.device != "cpu" and torch.cuda.is_available()
    if options.device == "cuda" and not on_gpu:
        raise Refusal("--device cuda was asked for, and PyTorch finds no GPU")
    workers = options.workers or (min(os.cpu_count() or 1, _MOST_WORKERS) if on_gpu else 0)
    machine = Machine(torch.device("cuda" if on_gpu else "cpu"), workers)
    print(f"{cohort.summary(samples, plan.spacing_um)}\nTraining on {machine.device}", flush=True)
    if waiting := Pipeline(plan, options.run, machine).run(samples, review=options.review):
        print(f"Correct the regions in {waiting}, then run this command again")
    else:
        print(f"{options.run} is trained, and ready for `export`")

"""A recipe: the data, the networks and their schedules, read strictly from TOML."""

import math
import re
import tomllib
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from .errors import Refusal

Split = Literal["train", "val", "test"]
Fraction = Annotated[float, Field(ge=0, le=1)]
Range = tuple[PositiveFloat, PositiveFloat]


class Table(BaseModel):
    """A TOML table in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True)


class Splits(Table):
    """Assigns each case by the remainder of its number, so that no case is in two splits."""

    case_pattern: re.Pattern[str]
    modulus: PositiveInt
    train: frozenset[NonNegativeInt]
    val: frozenset[NonNegativeInt]
    test: frozenset[NonNegativeInt]

    @model_validator(mode="after")
    def _disjoint(self) -> Self:
        shared = self.train & self.val | self.train & self.test | self.val & self.test
        if shared:
            raise ValueError(f"remainders {sorted(shared)} are in two splits")
        if beyond := {r for r in self.train | self.val | self.test if r >= self.modulus}:
            raise ValueError(f"remainders {sorted(beyond)} are not below the modulus")
        return self


class Data(Table):
    """A folder of fields: `<folder>/image/<name>.*` with `<folder>/label/<name>.png`."""

    groups: dict[str, list[str]]
    positive: list[str]
    border: NonNegativeInt = 0
    size: tuple[PositiveInt, PositiveInt] | None = None
    spacing_um: PositiveFloat
    splits: Splits

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        folders = [folder for group in self.groups.values() for folder in group]
        for folder in folders:
            if folders.count(folder) > 1:
                raise ValueError(f"the folder {folder!r} is listed twice")
        if unknown := set(self.positive) - set(self.groups):
            raise ValueError(f"positive names {sorted(unknown)}, which are not groups")
        return self


class Augmentation(Table):
    """How far a training patch may stray from its field. Single numbers are chances."""

    scale: Range = (0.8, 1.25)
    rotate: Fraction = 0.3
    gamma: Range = (0.55, 1.4)
    channel_gamma: Range = (0.87, 1.15)
    contrast: Range = (0.75, 1.25)
    saturation: Range = (0.6, 1.3)
    hue: tuple[float, float] = (-0.05, 0.05)
    blur: Fraction = 0.15
    jpeg: Fraction = 0.3
    jpeg_quality: tuple[PositiveInt, PositiveInt] = (50, 95)
    overhang: Fraction = 0.35
    tinted_glass: Fraction = 0.35
    empty: Fraction = 0.02


class Phase(Table):
    """Steps at one patch size."""

    steps: PositiveInt
    patch: Annotated[int, Field(gt=0, multiple_of=32)]
    batch: PositiveInt
    freeze_norm: bool = False


class Network(Table):
    """One U-Net. Its first class is everything outside the masks."""

    name: str
    classes: Annotated[list[str], Field(min_length=2)]
    encoder: str
    decoder_channels: Annotated[list[PositiveInt], Field(min_length=4, max_length=5)]
    start_from: str = "imagenet"
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat = 0.01
    shares: dict[str, PositiveFloat]
    targets: dict[str, dict[str, Fraction]]
    phases: Annotated[list[Phase], Field(min_length=1)]
    sums: dict[str, Annotated[list[str], Field(min_length=1)]] = {}

    @model_validator(mode="after")
    def _targets_are_probabilities(self) -> Self:
        for group, target in self.targets.items():
            if unknown := set(target) - set(self.classes):
                raise ValueError(f"target {group!r} names {sorted(unknown)}, which are not classes")
            if not math.isclose(sum(target.values()), 1, abs_tol=1e-6):
                raise ValueError(f"target {group!r} sums to {sum(target.values())}, not to 1")
        return self

    @model_validator(mode="after")
    def _sums_are_probabilities(self) -> Self:
        for name, terms in self.sums.items():
            if unknown := {name, *terms} - set(self.classes):
                raise ValueError(f"sum {name!r} names {sorted(unknown)}, which are not classes")
            if len(set(terms)) < len(terms):
                raise ValueError(f"sum {name!r} counts a class twice")
            if name not in terms:
                raise ValueError(f"sum {name!r} must list {name!r} itself")
        return self

    def channels(self) -> list[list[int]]:
        """For each exported channel, the indices of the trained classes that it adds up."""
        return [
            [self.classes.index(term) for term in self.sums.get(name, [name])]
            for name in self.classes
        ]


class Recipe(Table):
    """Everything that decides the weights. Networks are trained in the order given."""

    seed: NonNegativeInt
    data: Data
    augmentation: Augmentation = Augmentation()
    networks: Annotated[list[Network], Field(alias="network", min_length=1)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        earlier: dict[str, Network] = {}
        groups = set(self.data.groups)
        for network in self.networks:
            name = network.name
            if name in earlier:
                raise ValueError(f"two networks are named {name!r}")
            if set(network.targets) != groups or set(network.shares) != groups:
                raise ValueError(f"{name!r} needs a share and a target for {sorted(groups)}")
            if network.start_from not in ("imagenet", "random"):
                parent = earlier.get(network.start_from)
                if parent is None:
                    raise ValueError(
                        f"{name!r} starts from {network.start_from!r}, which is not"
                        " 'imagenet', 'random' or an earlier network"
                    )
                if (parent.encoder, parent.decoder_channels) != (
                    network.encoder,
                    network.decoder_channels,
                ):
                    raise ValueError(f"{name!r} and {parent.name!r} differ in architecture")
            earlier[name] = network
        return self

    def network(self, name: str) -> Network:
        """The network of this name."""
        for network in self.networks:
            if network.name == name:
                return network
        raise Refusal(f"the recipe has no network named {name!r}")


def load(path: Path) -> Recipe:
    """Reads and checks a recipe."""
    try:
        return Recipe.model_validate(tomllib.loads(path.read_text(encoding="utf-8")))
    except tomllib.TOMLDecodeError as error:
        raise Refusal(f"{path}: {error}") from error
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc'])) or 'recipe'}: {e['msg']}" for e in error.errors())
        raise Refusal(f"{path}: {'; '.join(faults)}") from error

"""The words for what a region holds, and their codes in a map of labels."""

import unicodedata
from collections.abc import Iterable, Mapping

#: Whatever the networks' first class stands for.
OTHER = "other"
#: All of a control slide, apart from its annotations.
CONTROL = "control"
#: Stands for a mask's value where nothing is annotated.
NO_LABEL = "unlabelled"
#: Starts the label of a rejected object, as in `not aberrant`.
NOT = "not "

#: The codes of pixels that have no label: those left unannotated, and those beyond the image.
UNLABELLED, OUTSIDE = 0, 1


def fold(name: str) -> str:
    """A name less what typing varies: letter case, spaces and Unicode's forms."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


class Vocabulary:
    """A recipe's labels, with `not CLASS` for each class of its networks."""

    def __init__(
        self, labels: Mapping[str, Iterable[str]], classes: Iterable[str], ignore: Iterable[str]
    ) -> None:
        names = dict.fromkeys([OTHER, CONTROL, *labels, *(NOT + name for name in classes)])
        self.codes = {name: code for code, name in enumerate(names, OUTSIDE + 1)}
        if len(self.codes) > 250:
            raise ValueError(f"{len(self.codes)} labels and classes are more than 250")
        #: The label that each folded name stands for, or None where it is to be ignored.
        self.meanings: dict[str, str | None] = {fold(name): None for name in ignore}
        for label in names:
            for name in (label, *labels.get(label, ())):
                if self.meanings.setdefault(fold(name), label) != label:
                    raise ValueError(f"the name {name!r} has two meanings")

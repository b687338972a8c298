"""The words for what a region holds, and their codes in a map of labels."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping

#: Whatever the networks' first class stands for.
OTHER = "other"
#: All of a control slide, apart from its annotations.
CONTROL = "control"
#: Stands for a mask's value where nothing is annotated.
NO_LABEL = "unlabelled"
#: Starts the label of a rejected object, as in `not aberrant`.
NOT = "not "
#: Starts the label that mining gives a find outside the annotations. It may be a summed class.
UNANNOTATED = "unannotated "
#: A region of a class under `ignore`. It teaches nothing and is never mined, even on a control.
IGNORED = "ignored"

#: The codes of pixels that have no label: those left unannotated, and those beyond the image.
UNLABELLED, OUTSIDE = 0, 1


def fold(name: str) -> str:
    """A name less what typing varies: letter case, spaces and Unicode's forms."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def is_benign(label: str) -> bool:
    """Whether it says no more than that there is no lesion."""
    return label == CONTROL or label.startswith((NOT, UNANNOTATED))


class Vocabulary:
    """A recipe's labels, with `not CLASS` for each class of its networks."""

    def __init__(
        self,
        labels: Mapping[str, Iterable[str]],
        classes: list[str],
        ignore: Iterable[str],
        rules_out: Callable[[str, str], bool],
    ) -> None:
        denials = [prefix + name for prefix in (NOT, UNANNOTATED) for name in classes]
        names = dict.fromkeys([OTHER, CONTROL, *labels, *denials, IGNORED])
        self.codes = {name: code for code, name in enumerate(names, OUTSIDE + 1)}
        if len(self.codes) > 250:
            raise ValueError(f"{len(self.codes)} labels and classes are more than 250")
        #: The label that each folded name stands for.
        self.meanings = {fold(name): IGNORED for name in ignore}
        for label in names:
            for name in (label, *labels.get(label, ())):
                if self.meanings.setdefault(fold(name), label) != label:
                    raise ValueError(f"the name {name!r} has two meanings")
        #: The codes that a denial leaves alone, since they say more than it does.
        self.firmer: dict[str, list[int]] = {}
        for name in classes:
            self.firmer[UNANNOTATED + name] = list(self.codes.values())
            self.firmer[NOT + name] = [
                code
                for label, code in self.codes.items()
                if rules_out(label, name) and not label.startswith(UNANNOTATED)
            ]

"""Finds things in a Structured Report by their code values."""

import tomllib
from typing import Any

from pydicom import Dataset


def children(parent: Dataset, code: str) -> list[Dataset]:
    items = parent.get("ContentSequence", [])
    return [item for item in items if item.ConceptNameCodeSequence[0].CodeValue == code]


def values(parent: Dataset, code: str) -> list[Any]:
    """A CODE item's code value, a NUM item's number, or the text."""
    return [_value(item) for item in children(parent, code)]


def _value(item: Dataset) -> Any:
    if item.ValueType == "CODE":
        concept = item.ConceptCodeSequence[0]
        return concept.get("CodeValue") or concept.LongCodeValue
    if item.ValueType == "NUM":
        return float(item.MeasuredValueSequence[0].NumericValue)
    return item.UID if item.ValueType == "UIDREF" else item.TextValue


def groups(report: Dataset) -> list[Dataset]:
    """The slide's measurement group, then the objects'."""
    return [group for found in children(report, "126010") for group in children(found, "125007")]


def measurements(report: Dataset) -> Dataset:
    (found,) = children(report, "126010")
    return found


def evaluations(report: Dataset) -> Dataset:
    (found,) = children(report, "C0034375")
    return found


def parameters(result: Dataset) -> dict[str, Any]:
    """What a result says of its own making."""
    if result.Modality == "SR":
        return tomllib.loads("\n".join(values(evaluations(result), "111002")))
    (text,) = {it.value for it in result.iterall() if it.keyword == "AlgorithmParameters"}
    return tomllib.loads(text)

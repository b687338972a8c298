"""Points against nuclei, by hand and beside a plain loop after PASCAL VOC's own."""

import numpy as np
import pytest

from fimbria_models.measuring.detection import Dots, Matches


def dots(xy, probabilities=None):
    xy = np.reshape(xy, (-1, 2)).astype(float)
    probabilities = np.ones(len(xy)) if probabilities is None else np.array(probabilities, float)
    return Dots(xy, np.ones(len(xy), np.intp), probabilities)


def test_values_worked_by_hand():
    true = dots([(0, 0), (100, 0), (200, 0), (300, 0)])
    # Right; a second of the same nucleus, though nearer; too far; right at the limit; right.
    found = dots([(3, 0), (0, 0), (100, 7.6), (204.5, 6), (300, 1)], [0.9, 0.8, 0.7, 0.6, 0.5])
    matches = Matches.of(found, true, 7.5)
    assert matches.right.tolist() == [True, False, False, True, True]
    assert matches.f1 == 2 * 3 / (5 + 4)
    # Precision is 1/1, 2/4 and 3/5 at the three recalls, and the third lifts the second.
    assert matches.average_precision == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert 0.05 <= matches.best_threshold(0.05) < 0.5


def test_a_second_detection_is_false_even_beside_a_free_nucleus():
    matches = Matches.of(dots([(0, 0), (1, 0)], [0.9, 0.8]), dots([(0, 0), (5, 0)]), 7.5)
    assert matches.right.tolist() == [True, False]


def test_equal_probabilities_are_one_step_of_the_curve():
    for right in ([True, False], [False, True]):
        assert Matches(np.array([0.5, 0.5]), np.array(right), 1).average_precision == 0.5


def test_nothing_to_find_or_nothing_found():
    none, one = dots([]), dots([(0, 0)])
    figures = [Matches.of(*pair, 7.5) for pair in ((none, none), (one, none), (none, one))]
    assert [(it.f1, it.average_precision) for it in figures] == [(None, None), (0, None), (0, 0)]
    assert [it.best_threshold(0.05) for it in figures] == [None] * 3


def voc(images, within):
    detections = [
        (-p, n, xy) for n, (it, _) in enumerate(images) for xy, p in zip(*it, strict=True)
    ]
    taken, hits = set(), []
    for _, n, xy in sorted(detections, key=lambda it: it[0]):
        distances = np.hypot(*(images[n][1] - xy).T)
        nearest = n, distances.argmin()
        hits.append(distances.min() <= within and nearest not in taken)
        if hits[-1]:
            taken.add(nearest)
    right = np.cumsum(hits)
    recall = [0, *(right / sum(len(true) for _, true in images)), 1]
    precision = [0, *(right / np.arange(1, len(hits) + 1)), 0]
    for i in reversed(range(len(precision) - 1)):
        precision[i] = max(precision[i], precision[i + 1])
    return sum((recall[i] - recall[i - 1]) * precision[i] for i in range(1, len(recall)))


@pytest.mark.parametrize("seed", range(5))
def test_average_precision_over_crowded_images(seed):
    random = np.random.default_rng(seed)
    images = [
        ((random.uniform(0, 100, (60, 2)), random.random(60)), random.uniform(0, 100, (50, 2)))
        for _ in range(4)
    ]
    pooled = Matches.pooled([Matches.of(dots(*found), dots(true), 7.5) for found, true in images])
    assert pooled.average_precision == pytest.approx(voc(images, 7.5))

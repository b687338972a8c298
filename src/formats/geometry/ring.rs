//! Closed lines, whose first point is not repeated.

use std::collections::BTreeSet;

use super::MatrixPoint;

/// Edges keep this far apart, so that no writer's rounding makes them touch.
const CLEARANCE_PX: f64 = 0.1;

/// Indices of two points of a ring. The ring's length stands for its first point.
type Arc = (usize, usize);

/// Whether it turns from the X axis toward the Y axis.
pub fn has_positive_area(points: impl Iterator<Item = (f64, f64)> + Clone) -> bool {
    signed_area(points) > 0.0
}

/// What it encloses, whichever way it turns.
pub fn area(points: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    signed_area(points).abs()
}

fn signed_area(points: impl Iterator<Item = (f64, f64)> + Clone) -> f64 {
    let edges = points.clone().zip(points.cycle().skip(1));
    edges.map(|(from, to)| (from.0 - to.0) * (from.1 + to.1)).sum::<f64>() / 2.0
}

/// Douglas and Peucker's method, but a ring that does not touch itself stays so, and keeps its
/// extent. `None` if that takes over `max_points`.
pub fn simplified(
    ring: &[MatrixPoint],
    tolerance_px: f64,
    max_points: usize,
) -> Option<Vec<MatrixPoint>> {
    let mut kept = anchors(ring);
    let mut open = arcs(&kept, ring);
    while let Some(arc) = open.pop().filter(|_| kept.len() <= max_points) {
        if let Some((index, _)) = farthest(ring, arc).filter(|(_, far)| *far > tolerance_px) {
            kept.insert(index);
            open.extend([(arc.0, index), (index, arc.1)]);
        }
    }
    while kept.len() <= max_points {
        let count = kept.len();
        let clashing = clashing(ring, arcs(&kept, ring)).into_iter();
        kept.extend(clashing.filter_map(|arc| farthest(ring, arc)).map(|(index, _)| index));
        if kept.len() == count {
            return Some(kept.into_iter().map(|index| ring[index]).collect());
        }
    }
    None
}

/// The outermost points, and one in each quarter, so that a thin ring keeps an area.
fn anchors(ring: &[MatrixPoint]) -> BTreeSet<usize> {
    let outermost = [(1.0, 0.0), (-1.0, 0.0), (0.0, 1.0), (0.0, -1.0)].map(|(x, y)| {
        let reach = |index: &usize| ring[*index].x * x + ring[*index].y * y;
        (0..ring.len()).max_by(|a, b| reach(a).total_cmp(&reach(b)))
    });
    (0..4).map(|quarter| quarter * ring.len() / 4).chain(outermost.into_iter().flatten()).collect()
}

fn arcs(kept: &BTreeSet<usize>, ring: &[MatrixPoint]) -> Vec<Arc> {
    kept.iter().copied().zip(kept.iter().copied().skip(1).chain([ring.len()])).collect()
}

fn chord(ring: &[MatrixPoint], (start, end): Arc) -> [MatrixPoint; 2] {
    [ring[start], ring[end % ring.len()]]
}

/// The point between an arc's ends that lies farthest from its chord, and how far.
fn farthest(ring: &[MatrixPoint], arc: Arc) -> Option<(usize, f64)> {
    let chord = chord(ring, arc);
    let distances = (arc.0 + 1..arc.1).map(|index| (index, distance(ring[index], chord)));
    distances.max_by(|a, b| a.1.total_cmp(&b.1))
}

/// The arcs whose chords cross another's, or come too close to it.
fn clashing(ring: &[MatrixPoint], arcs: Vec<Arc>) -> BTreeSet<Arc> {
    let span = |a: f64, b: f64| a.min(b)..a.max(b) + CLEARANCE_PX;
    let boxed = |arc| {
        let [from, to] = chord(ring, arc);
        (arc, span(from.x, to.x), span(from.y, to.y))
    };
    let mut boxes: Vec<_> = arcs.into_iter().map(boxed).collect();
    boxes.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
    let mut found = BTreeSet::new();
    for (index, (arc, across, down)) in boxes.iter().enumerate() {
        let near = boxes[index + 1..].iter().take_while(|other| other.1.start < across.end);
        for (other, ..) in near.filter(|other| other.2.start < down.end && down.start < other.2.end)
        {
            if clash(chord(ring, *arc), chord(ring, *other)) {
                found.extend([*arc, *other]);
            }
        }
    }
    found
}

/// The end that two neighbours share does not count.
fn clash(one: [MatrixPoint; 2], other: [MatrixPoint; 2]) -> bool {
    let nears = |ends: [MatrixPoint; 2], edge: [MatrixPoint; 2]| {
        ends.iter().any(|end| !edge.contains(end) && distance(*end, edge) < CLEARANCE_PX)
    };
    let straddles = |ends: [MatrixPoint; 2], [a, b]: [MatrixPoint; 2]| {
        let sides = ends.map(|end| (b.x - a.x) * (end.y - a.y) - (b.y - a.y) * (end.x - a.x));
        sides[0] * sides[1] < 0.0
    };
    nears(one, other) || nears(other, one) || (straddles(one, other) && straddles(other, one))
}

fn distance(point: MatrixPoint, [a, b]: [MatrixPoint; 2]) -> f64 {
    let (along_x, along_y, x, y) = (b.x - a.x, b.y - a.y, point.x - a.x, point.y - a.y);
    let length_squared = (along_x * along_x + along_y * along_y).max(f64::MIN_POSITIVE);
    let share = ((x * along_x + y * along_y) / length_squared).clamp(0.0, 1.0);
    let (off_x, off_y) = (x - share * along_x, y - share * along_y);
    (off_x * off_x + off_y * off_y).sqrt()
}

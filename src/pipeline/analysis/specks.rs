//! Tells dust from tissue by size alone, so that a speck costs no window.

use super::tissue::Cell;

/// Unmarks each group of touching cells that has fewer than `least_pixels`. One at the block's edge
/// may go on in the next block, and stays. `cells` are a block's, row by row.
pub fn unmark(cells: &[Cell], is_tissue: &mut [bool], least_pixels: usize) {
    let Some(first) = cells.first().filter(|it| it.rect.pixel_count() < least_pixels) else {
        return;
    };
    let columns = cells.iter().take_while(|cell| cell.rect.y == first.rect.y).count();
    let rows = cells.len() / columns;
    let mut unvisited = is_tissue.to_vec();
    for start in 0..cells.len() {
        if !std::mem::take(&mut unvisited[start]) {
            continue;
        }
        let (mut group, mut done, mut is_at_edge) = (vec![start], 0, false);
        while let Some(&at) = group.get(done) {
            done += 1;
            let (x, y) = (at % columns, at / columns);
            is_at_edge |= x == 0 || y == 0 || x + 1 == columns || y + 1 == rows;
            for y in y.saturating_sub(1)..rows.min(y + 2) {
                let near = (x.saturating_sub(1)..columns.min(x + 2)).map(|x| y * columns + x);
                group.extend(near.filter(|&next| std::mem::take(&mut unvisited[next])));
            }
        }
        if !is_at_edge && group.len() * first.rect.pixel_count() < least_pixels {
            group.iter().for_each(|&at| is_tissue[at] = false);
        }
    }
}

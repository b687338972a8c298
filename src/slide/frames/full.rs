//! TILED_FULL: frames run along rows, then through focal planes, then optical paths (PS3.3 C.7.6.17.3).

use super::{Frame, Opened};
use crate::slide::Instance;
use crate::slide::image::Image;
use crate::slide::part::Part;

pub fn frames<'a>(
    image: &Image,
    path: usize,
    instances: impl Iterator<Item = &'a Instance>,
    opened: &mut Opened,
) -> Vec<Frame> {
    let (across, down) = image.tile_counts();
    let (across, tiles) = (u64::from(across), u64::from(across) * u64::from(down));
    let planes = u64::from(image.focal_planes);
    if planes > 1 {
        opened.notes.push(format!("Focal plane {} of {planes} was read.", planes / 2 + 1));
    }
    if path >= image.optical_path_count as usize {
        return Vec::new();
    }
    let first = (path as u64 * planes + planes / 2).saturating_mul(tiles);

    let mut frames = Vec::new();
    let (mut next_offset, mut last_number) = (Some(0), 0);
    for instance in instances {
        let stated = &instance.header.image;
        let number = stated.concatenation.number.filter(|_| stated.concatenation.uid.is_some());
        // A part that states no offset can only follow the one before it.
        let follows = number.is_none_or(|number| number.saturating_sub(last_number) <= 1);
        let offset =
            stated.concatenation.frame_offset.map(u64::from).or(next_offset.filter(|_| follows));
        next_offset = offset.map(|offset| offset + u64::from(stated.frames));
        last_number = number.unwrap_or(0);
        let Some(offset) = offset else { continue };
        let Some(part) = opened.add(Part::open(instance, drop)) else { continue };
        let end = offset + opened.parts[part as usize].frame_count() as u64;
        frames.extend((offset.max(first)..end.min(first.saturating_add(tiles))).map(|index| {
            Frame {
                x: ((index - first) % across) as i32 * image.tile_size.0 as i32,
                y: ((index - first) / across) as i32 * image.tile_size.1 as i32,
                part,
                number: (index - offset) as u32,
                beneath: false,
            }
        }));
    }
    frames
}

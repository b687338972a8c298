//! Compares the pixels of two Segmentations or pictures of one geometry, a frame at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use dicom_dictionary_std::tags;
use fimbria_formats::dicom::content::{Frames, Pixels};

use super::tolerance::{EDGE_PX, PIXEL_VALUE};
use super::{Difference, ReproduceError};
use crate::audit::{ReadError, Stored};

/// The row and column of a frame's first pixel, from 0.
type Corner = (i64, i64);

struct Raster<'a> {
    frames: &'a Frames,
    places: BTreeMap<Corner, u64>,
}

/// Whether its pixels, if it has any, could be compared.
pub fn require_readable(result: &Stored) -> Result<(), ReproduceError> {
    Raster::of(result).map(drop)
}

pub fn difference(first: &Stored, again: &Stored) -> Result<Option<Difference>, ReproduceError> {
    let Some((first, again)) = Raster::of(first)?.zip(Raster::of(again)?) else { return Ok(None) };
    if first.shape() != again.shape() {
        let detail = "the frames have another size".into();
        return Ok(Some(Difference { what: "Pixels".into(), detail, tolerated: false }));
    }
    let (mut differing, mut greatest, mut beyond) = (0_u64, 0, Extent::default());
    for corner in first.places.keys().chain(again.places.keys()).collect::<BTreeSet<_>>() {
        if first.frame(*corner)? == again.frame(*corner)? {
            continue;
        }
        let (was, is) = (first.with_margin(*corner)?, again.with_margin(*corner)?);
        let (width, height, samples) = first.shape();
        for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
            let change = |sample| was.at(y, x, sample).abs_diff(is.at(y, x, sample));
            let most = (0..samples).map(change).max().unwrap_or(0);
            (differing, greatest) = (differing + u64::from(most > 0), greatest.max(most));
            let is_explained =
                |sample| was.explains(&is, y, x, sample) && is.explains(&was, y, x, sample);
            if most > PIXEL_VALUE && !(0..samples).all(is_explained) {
                beyond.add((corner.0 + y as i64, corner.1 + x as i64));
            }
        }
    }
    let mut detail = format!("{differing} differ");
    if first.frames.bits > 1 {
        detail += &format!(", by up to {greatest} of 255");
    }
    if let Some(((top, left), (bottom, right))) = beyond.corners {
        let count = beyond.count;
        detail += &format!(
            ". {count} are beyond the tolerance, within rows {top} to {bottom} and columns {left} to {right}"
        );
    }
    Ok((differing > 0).then(|| Difference {
        what: "Pixels".into(),
        detail,
        tolerated: beyond.count == 0,
    }))
}

impl<'a> Raster<'a> {
    fn of(result: &'a Stored) -> Result<Option<Self>, ReproduceError> {
        let frames = match &result.pixels {
            Pixels::Absent => return Ok(None),
            Pixels::Compressed(syntax) => return Err(ReproduceError::Compressed(syntax.clone())),
            Pixels::Native(frames) => frames,
        };
        let groups = result.root.items(tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE);
        let corners = groups.iter().filter_map(|groups| {
            let position = groups.at(&[tags::PLANE_POSITION_SLIDE_SEQUENCE])?;
            let on_grid = |tag, side: u16| {
                let start = (position.number(tag)? as i32).checked_sub(1)?;
                (start.checked_rem(side.into())? == 0).then_some(i64::from(start))
            };
            on_grid(tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX, frames.rows)
                .zip(on_grid(tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX, frames.columns))
        });
        let places: BTreeMap<_, _> =
            corners.chain(groups.is_empty().then_some((0, 0))).zip(0..).collect();
        if places.len() as u64 != frames.count || places.len() < groups.len() {
            return Err(ReadError::Lacks("place of its own on the tile grid for each frame").into());
        }
        Ok(Some(Self { frames, places }))
    }

    /// A frame's columns, rows and samples.
    fn shape(&self) -> (usize, usize, usize) {
        (self.frames.columns.into(), self.frames.rows.into(), self.frames.samples.into())
    }

    /// A byte for each sample. A frame that was left out is blank.
    fn frame(&self, corner: Corner) -> io::Result<Vec<u8>> {
        let mut bytes =
            self.places.get(&corner).map_or(Ok(Vec::new()), |it| self.frames.read(*it))?;
        if self.frames.bits == 1 {
            // The first pixel is the lowest bit (PS3.5 8.1.1).
            let unpack =
                |byte: &u8| [0, 1, 2, 3, 4, 5, 6, 7].map(|bit| (byte >> bit & 1) * u8::MAX);
            bytes = bytes.iter().flat_map(unpack).collect();
        }
        let (width, height, samples) = self.shape();
        bytes.resize(width * height * samples, 0);
        Ok(bytes)
    }

    fn with_margin(&self, (top, left): Corner) -> io::Result<Patch> {
        let (width, height, samples) = self.shape();
        let (stride, patch_height) = (width + 2 * EDGE_PX, height + 2 * EDGE_PX);
        let mut values = vec![0; stride * patch_height * samples];
        for (down, across) in (-1..=1).flat_map(|down| (-1..=1).map(move |across| (down, across))) {
            let (down, across) = (down * height as isize, across * width as isize);
            let frame = self.frame((top + down as i64, left + across as i64))?;
            let within = |place: usize, shift, end| {
                (place + EDGE_PX).checked_add_signed(shift).filter(|it| *it < end)
            };
            let columns =
                Vec::from_iter((0..width).filter_map(|x| Some((x, within(x, across, stride)?))));
            for (y, row) in (0..height).filter_map(|y| Some((y, within(y, down, patch_height)?))) {
                for (x, column) in &columns {
                    let (from, to) = ((y * width + x) * samples, (row * stride + column) * samples);
                    values[to..to + samples].copy_from_slice(&frame[from..from + samples]);
                }
            }
        }
        Ok(Patch { values, stride, samples })
    }
}

/// A frame, with as much of its neighbours as an edge may move.
struct Patch {
    values: Vec<u8>,
    stride: usize,
    samples: usize,
}

impl Patch {
    fn at(&self, y: usize, x: usize, sample: usize) -> u8 {
        self.with_margin(y + EDGE_PX, x + EDGE_PX, sample)
    }

    fn with_margin(&self, y: usize, x: usize, sample: usize) -> u8 {
        self.values[(y * self.stride + x) * self.samples + sample]
    }

    /// Whether `other`'s value lies among those that this has nearby, as when an edge has moved.
    fn explains(&self, other: &Self, y: usize, x: usize, sample: usize) -> bool {
        let value = other.at(y, x, sample);
        let places = (y..=y + 2 * EDGE_PX).flat_map(|y| (x..=x + 2 * EDGE_PX).map(move |x| (y, x)));
        let mut nearby = places.map(|(y, x)| self.with_margin(y, x, sample));
        nearby.clone().any(|it| it.saturating_add(PIXEL_VALUE) >= value)
            && nearby.any(|it| it.saturating_sub(PIXEL_VALUE) <= value)
    }
}

#[derive(Default)]
struct Extent {
    count: u64,
    corners: Option<(Corner, Corner)>,
}

impl Extent {
    fn add(&mut self, (y, x): Corner) {
        let ((top, left), (bottom, right)) = self.corners.unwrap_or(((y, x), (y, x)));
        self.corners = Some(((top.min(y), left.min(x)), (bottom.max(y), right.max(x))));
        self.count += 1;
    }
}

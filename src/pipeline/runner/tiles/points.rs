//! A tile of points, from the very annotations that the archive got. They stay in the file: only
//! the bounds of each run of them are kept, and a tile reads the runs that reach into it.

use std::error::Error;
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use dicom_dictionary_std::tags;
use fimbria_formats::dicom::{DataSet, DicomFile, Value};
use fimbria_formats::geometry::{Grid, Rect};
use lru::LruCache;

use super::dots::Canvas;
use super::{Mapping, PointGroup};

const FILES_KEPT_OPEN: NonZeroUsize = NonZeroUsize::new(8).unwrap();
/// X and Y as float32. Z is common to a group.
const POINT_BYTES: usize = 8;
const RUN_BYTES: usize = 256 * POINT_BYTES;

type Failure = Box<dyn Error>;

pub struct Annotations(LruCache<PathBuf, Indexed>);

impl Default for Annotations {
    fn default() -> Self {
        Self(LruCache::new(FILES_KEPT_OPEN))
    }
}

impl Annotations {
    pub fn draw(
        &mut self,
        path: &Path,
        wanted: &[PointGroup],
        grid: &Grid,
        rect: Rect,
    ) -> Result<Vec<u8>, Failure> {
        let indexed = self.0.try_get_or_insert(path.into(), || Indexed::open(path))?;
        let colours: Vec<_> = wanted.iter().map(|group| group.colour).collect();
        let (width, height, pixel_um) = (rect.width, rect.height, grid.spacing_um.x);
        let mut canvas = Canvas::new(width as usize, height as usize, pixel_um, &colours);
        let (left, top, reach) = (rect.x as f64, rect.y as f64, canvas.reach_px());
        let field_um = [(left, width), (top, height)].map(|(start, size)| {
            (start - reach) * pixel_um..(start + f64::from(size) + reach) * pixel_um
        });

        let mut buffer = [0; RUN_BYTES];
        for (colour, PointGroup { index, count, mapping, .. }) in wanted.iter().enumerate() {
            // A layer that is cut short must not pass for tissue with few cells.
            let group = indexed.groups.get(*index).filter(|group| group.count == *count);
            let group = group.ok_or("its points are not those that its result counts")?;
            for run in group.runs.iter().filter(|run| run.meets(&field_um, mapping)) {
                for point in group.read(&indexed.file, run.start, &mut buffer)? {
                    let [x_mm, y_mm] = coordinates(point);
                    let [x, y] = mapping.apply(x_mm, y_mm);
                    canvas.add(x / pixel_um - left, y / pixel_um - top, colour);
                }
            }
        }

        let mut bytes = Vec::new();
        let mut encoder = png::Encoder::new(&mut bytes, width, height);
        encoder.set_color(png::ColorType::Rgba);
        encoder.set_compression(png::Compression::Fast);
        let mut writer = encoder.write_header()?;
        writer.write_image_data(canvas.finish().as_flattened())?;
        writer.finish()?;
        Ok(bytes)
    }
}

struct Indexed {
    file: File,
    groups: Vec<Group>,
}

impl Indexed {
    fn open(path: &Path) -> Result<Self, Failure> {
        let mut dicom = DicomFile::open(path)?;
        dicom.read_before(tags::PIXEL_DATA)?;
        let file = File::open(path)?;
        let items = dicom.dataset.items(tags::ANNOTATION_GROUP_SEQUENCE);
        let groups = items.iter().map(|item| Group::of(item, &file)).collect::<Result<_, _>>()?;
        Ok(Self { file, groups })
    }
}

struct Group {
    /// Point Coordinates Data.
    data: Value,
    count: u64,
    runs: Vec<Run>,
}

impl Group {
    fn of(item: &DataSet, file: &File) -> Result<Self, Failure> {
        let data = item.get(tags::POINT_COORDINATES_DATA).ok_or("a group has no points")?.clone();
        let (mut group, mut buffer) = (Self { data, count: 0, runs: Vec::new() }, [0; RUN_BYTES]);
        for start in (0..).step_by(RUN_BYTES) {
            let points = group.read(file, start, &mut buffer)?;
            if points.is_empty() {
                break;
            }
            let [mut least_mm, mut most_mm] = [[f64::INFINITY; 2], [f64::NEG_INFINITY; 2]];
            for [x, y] in points.iter().map(coordinates) {
                least_mm = [least_mm[0].min(x), least_mm[1].min(y)];
                most_mm = [most_mm[0].max(x), most_mm[1].max(y)];
            }
            group.count += points.len() as u64;
            group.runs.push(Run { start, least_mm, most_mm });
        }
        Ok(group)
    }

    /// The run that begins so many bytes into the data.
    fn read<'a>(
        &self,
        file: &File,
        start: u64,
        buffer: &'a mut [u8; RUN_BYTES],
    ) -> io::Result<&'a [[u8; POINT_BYTES]]> {
        let length = match &self.data {
            Value::InFile(extent) => extent.end - extent.start,
            Value::Bytes(_, bytes) => bytes.len() as u64,
            Value::Items(_) => 0,
        };
        let run = &mut buffer[..length.saturating_sub(start).min(RUN_BYTES as u64) as usize];
        match &self.data {
            Value::InFile(extent) => file.read_exact_at(run, extent.start + start)?,
            Value::Bytes(_, bytes) if !run.is_empty() => {
                run.copy_from_slice(&bytes[start as usize..][..run.len()]);
            }
            _ => {}
        }
        Ok(run.as_chunks().0)
    }
}

fn coordinates(&[a, b, c, d, e, f, g, h]: &[u8; POINT_BYTES]) -> [f64; 2] {
    [f32::from_le_bytes([a, b, c, d]).into(), f32::from_le_bytes([e, f, g, h]).into()]
}

/// Points that follow each other in the file, and so mostly lie together.
struct Run {
    start: u64,
    least_mm: [f64; 2],
    most_mm: [f64; 2],
}

impl Run {
    fn meets(&self, field_um: &[Range<f64>; 2], mapping: &Mapping) -> bool {
        let ([a, b], [c, d]) = (self.least_mm, self.most_mm);
        let corners = [(a, b), (a, d), (c, b), (c, d)].map(|(x, y)| mapping.apply(x, y));
        field_um.iter().enumerate().all(|(axis, field)| {
            corners.iter().any(|corner| corner[axis] >= field.start)
                && corners.iter().any(|corner| corner[axis] <= field.end)
        })
    }
}

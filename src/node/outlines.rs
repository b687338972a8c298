//! A stored result's GeoJSON and ASAP outlines, which count in pixels of the slide's finest level.
//!
//! A finer level may come after the analysis and change no verdict, so that no new result is issued.
//! The two files are then rewritten in its pixels. Each states the mapping that it has undergone,
//! so a rewrite that was cut off can be done again.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use fimbria_formats::disk;
use fimbria_formats::findings::ResultKind;
use fimbria_formats::geometry::MatrixPoint;
use fimbria_formats::slide::Level;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::stored;
use crate::ledger::{InstanceRecord, JobRecord, LedgerError, Result, Task, Tx};

const MAPPING_KEY: &str = "from_analysed_pixels";
const END_OF_GEOJSON: &str = "]}";

type Point = [f64; 2];

/// From the pixels of the finest level that the job had to the file's: x' = a·x + b·y + c, and y' likewise.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Mapping([[f64; 3]; 2]);

impl Default for Mapping {
    fn default() -> Self {
        Self([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])
    }
}

impl Mapping {
    fn between(old: &Level, new: &Level) -> Self {
        const SPAN_PX: f64 = 1e4;
        let [origin, right, down] = [(0.0, 0.0), (SPAN_PX, 0.0), (0.0, SPAN_PX)].map(|(x, y)| {
            let on_slide = old.placement.to_slide(MatrixPoint { x, y });
            let MatrixPoint { x, y } = new.placement_under(old).to_matrix(on_slide);
            [x, y].map(|at| rounded(at, 1e6))
        });
        Self([0, 1].map(|axis| {
            let slope = |to: Point| (to[axis] - origin[axis]) / SPAN_PX;
            [slope(right), slope(down), origin[axis]]
        }))
    }

    fn apply(self, [x, y]: Point) -> Point {
        self.0.map(|[a, b, c]| a * x + b * y + c)
    }

    fn undo(self, [x, y]: Point) -> Point {
        let [[a, b, c], [d, e, f]] = self.0;
        [e * (x - c) - b * (y - f), a * (y - f) - d * (x - c)].map(|it| it / self.determinant())
    }

    fn determinant(self) -> f64 {
        let [[a, b, _], [d, e, _]] = self.0;
        a * e - b * d
    }

    /// A point of a file that has undergone `earlier`, to the two decimals that the files keep.
    fn instead_of(self, earlier: Self, point: Point) -> Point {
        self.apply(earlier.undo(point)).map(|at| rounded(at, 100.0))
    }
}

/// Adding zero turns -0 into 0.
fn rounded(value: f64, steps: f64) -> f64 {
    (value * steps).round() / steps + 0.0
}

/// A GeoJSON file's closed rings by their objects' places, in pixels of the finest level that the job had.
pub fn read(path: &Path) -> io::Result<BTreeMap<u32, Vec<Point>>> {
    #[derive(Deserialize)]
    struct Collection {
        #[serde(default)]
        fimbria: About,
        features: Vec<Feature>,
    }
    #[derive(Default, Deserialize)]
    struct About {
        #[serde(default)]
        from_analysed_pixels: Mapping,
    }
    #[derive(Deserialize)]
    struct Feature {
        geometry: Geometry,
        properties: Properties,
    }
    #[derive(Deserialize)]
    struct Geometry {
        coordinates: Vec<Vec<Point>>,
    }
    #[derive(Deserialize)]
    struct Properties {
        name: Option<String>,
    }

    let Collection { fimbria, features } =
        serde_json::from_reader(BufReader::new(File::open(path)?))?;
    let outline = |Feature { geometry, properties }| {
        let ring = geometry.coordinates.into_iter().next()?.into_iter();
        let ring = ring.map(|point| fimbria.from_analysed_pixels.undo(point));
        Some((properties.name?.parse().ok()?, ring.collect()))
    };
    Ok(features.into_iter().filter_map(outline).collect())
}

/// Brings the outlines of the task's current result to the finest level that has come. A file that
/// can't be rewritten is only logged, since it must not hold up a result.
pub fn follow_finest_level(tx: &Tx<'_>, task: &Task) -> Result<()> {
    let Some(job) = tx.current_job(task.id)? else { return Ok(()) };
    let records = tx.instances_of(task.slide)?;
    let finest = |of: &[InstanceRecord]| stored::slide_of(tx, of)?.levels().first().cloned();
    let analysed = records.iter().filter(|it| job.inputs.contains_key(&it.id)).cloned();
    let (Some(old), Some(new)) = (finest(&Vec::from_iter(analysed)), finest(&records)) else {
        return Ok(());
    };
    if old.grid == new.grid {
        return Ok(());
    }
    for file in job.summary.iter().flat_map(|summary| &summary.files) {
        let format = match file.kind {
            ResultKind::Geojson => Format::Geojson,
            ResultKind::Asap => Format::Asap,
            _ => continue,
        };
        match rewrite(tx, &job, &file.name, format, Mapping::between(&old, &new)) {
            Err(LedgerError::File { cause, .. }) => {
                let (slide, job) = (task.slide.0, job.id.0);
                tracing::error!(slide, job, file.name, "cannot rescale the outlines: {cause}");
            }
            ended => ended?,
        }
    }
    Ok(())
}

fn rewrite(tx: &Tx<'_>, job: &JobRecord, name: &str, format: Format, new: Mapping) -> Result<()> {
    let folder = tx.folder.results(job.uid_seed);
    let path = folder.join(name);
    let failed = |cause| LedgerError::File { path: path.clone(), cause };
    let mut lines = BufReader::new(File::open(&path).map_err(failed)?).lines();
    let head = lines.next().unwrap_or(Err(io::ErrorKind::UnexpectedEof.into())).map_err(failed)?;
    let (old, head) = format.restate(&head, new).map_err(failed)?;
    if old != new {
        // A new hash would hide the damage from a backup.
        if !tx.is_as_made(job, name)? {
            return Err(failed(io::Error::other("the file is damaged")));
        }
        let content = |out: &mut disk::Writer<'_>| {
            writeln!(out, "{head}")?;
            lines.try_for_each(|line| writeln!(out, "{}", format.moved(line?, old, new)?))
        };
        disk::replace(&folder, name, content).map_err(failed)?;
        tracing::info!(job = job.id.0, file = name, "outlines rescaled to a later level");
    }
    tx.renew_file_hash(job, name)
}

/// Fimbria writes a head of one line, and then a line for each feature or each of ASAP's points.
#[derive(Clone, Copy)]
enum Format {
    Geojson,
    Asap,
}

impl Format {
    /// The mapping that the head states, and a head that states `new`.
    fn restate(self, head: &str, new: Mapping) -> io::Result<(Mapping, String)> {
        let stated = serde_json::to_value(new)?;
        match self {
            Self::Geojson => {
                let whole: Value = serde_json::from_str(&format!("{head}{END_OF_GEOJSON}"))?;
                let mut about = whole["fimbria"].as_object().cloned().unwrap_or_default();
                let old = about.insert(MAPPING_KEY.into(), stated).map(serde_json::from_value);
                let about = Value::Object(about);
                let head =
                    format!(r#"{{"type":"FeatureCollection","fimbria":{about},"features":["#);
                Ok((old.transpose()?.unwrap_or_default(), head))
            }
            Self::Asap => {
                let comment = format!("<!-- {MAPPING_KEY} ");
                let (declaration, old) = head.split_once(&comment).unzip();
                let old = old.map(|it| serde_json::from_str(it.trim_end_matches("-->")));
                let head = format!("{}{comment}{stated} -->", declaration.unwrap_or(head));
                Ok((old.transpose()?.unwrap_or_default(), head))
            }
        }
    }

    fn moved(self, line: String, old: Mapping, new: Mapping) -> io::Result<String> {
        match self {
            Self::Geojson if line != END_OF_GEOJSON => {
                let (feature, comma) = line.strip_suffix(',').map_or((&*line, ""), |it| (it, ","));
                let mut feature: Value = serde_json::from_str(feature)?;
                let place = feature.pointer_mut("/geometry/coordinates/0");
                let place = place.ok_or(io::ErrorKind::InvalidData)?;
                let mut ring: Vec<Point> = serde_json::from_value(place.take())?;
                ring.iter_mut().for_each(|point| *point = new.instead_of(old, *point));
                // A mirror would turn the winding that RFC 7946 asks for.
                if old.determinant() * new.determinant() < 0.0 {
                    ring.reverse();
                }
                *place = serde_json::to_value(ring)?;
                Ok(format!("{feature}{comma}"))
            }
            Self::Asap if line.starts_with("<Coordinate ") => {
                let [_, order, _, x, _, y, _] = Vec::from_iter(line.split('"'))[..] else {
                    return Err(io::ErrorKind::InvalidData.into());
                };
                let point = [serde_json::from_str(x)?, serde_json::from_str(y)?];
                let [x, y] = new.instead_of(old, point);
                Ok(format!(r#"<Coordinate Order="{order}" X="{x}" Y="{y}"/>"#))
            }
            _ => Ok(line),
        }
    }
}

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

const MAPPING_KEY: &str = "from_analysed_pixels";
const END_OF_GEOJSON: &str = "]}";

type Point = [f64; 2];

/// From the pixels of the finest level that the job had to the file's: x' = a·x + b·y + c, and y' likewise.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Mapping([[f64; 3]; 2]);

impl Default for Mapping {
    fn default() -> Self {
        Self([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])
    }
}

impl Mapping {
    pub fn between(old: &Level, new: &Level) -> Self {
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

fn head_and_rest(path: &Path) -> io::Result<(String, io::Lines<BufReader<File>>)> {
    let mut lines = BufReader::new(File::open(path)?).lines();
    Ok((lines.next().ok_or(io::ErrorKind::UnexpectedEof)??, lines))
}

/// Fimbria writes a head of one line, and then a line for each feature or each of ASAP's points.
#[derive(Clone, Copy)]
pub enum Format {
    Geojson,
    Asap,
}

impl Format {
    pub fn of(kind: ResultKind) -> Option<Self> {
        match kind {
            ResultKind::Geojson => Some(Self::Geojson),
            ResultKind::Asap => Some(Self::Asap),
            _ => None,
        }
    }

    pub fn stated_mapping(self, path: &Path) -> io::Result<Mapping> {
        Ok(self.restate(&head_and_rest(path)?.0, Mapping::default())?.0)
    }

    /// Replaces the file with one that has undergone `new` instead.
    pub fn rewrite(self, folder: &Path, name: &str, new: Mapping) -> io::Result<()> {
        let (head, mut lines) = head_and_rest(&folder.join(name))?;
        let (old, head) = self.restate(&head, new)?;
        disk::replace(folder, name, |out: &mut disk::Writer<'_>| {
            writeln!(out, "{head}")?;
            lines.try_for_each(|line| writeln!(out, "{}", self.moved(line?, old, new)?))
        })
    }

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

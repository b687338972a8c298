//! The table that `--csv` names. A slide under the wrong patient is worse than none, so every file
//! has to have exactly one row, and a row can't serve two files.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use fimbria_pipeline::convert::{Details, Field, parse_pixel_size_um};

use crate::cli::output::printable;
use crate::evaluate::EvaluateError;
use crate::evaluate::sheet::Sheet;

/// Names for the column that says which file a row is about.
const KEYS: [&str; 3] = ["slide", "file", "path"];

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Text(Field),
    PixelSize,
}

fn column_named(name: &str) -> Option<Column> {
    let letters = name.replace(['µ', 'μ'], "u").replace(|it: char| !it.is_alphanumeric(), "");
    Some(match letters.as_str() {
        "patient" | "patientid" => Column::Text(Field::PatientId),
        "patientname" => Column::Text(Field::PatientName),
        "accession" | "accessionnumber" => Column::Text(Field::Accession),
        "container" | "containerid" | "containeridentifier" => Column::Text(Field::Container),
        "stain" => Column::Text(Field::Stain),
        "pixelsizeum" => Column::PixelSize,
        _ => return None,
    })
}

/// The details of each of `files`. `defaults` fill the cells that are empty.
pub fn read(path: &Path, files: &[PathBuf], defaults: &Details) -> Result<Vec<Details>, String> {
    let (Sheet { columns: names, rows }, key) = sheet(path)?;
    let columns = columns(&names, key)?;
    let folder = path.parent().unwrap_or(path);
    let names: Vec<_> = rows.iter().map(|(_, cells)| Name::new(&cells[key], folder)).collect();
    let mut served = HashMap::new();
    let details = files.iter().map(|file| {
        let (shown, name) = (file.display(), Name::of(file));
        let fitting: Vec<_> = rows.iter().zip(&names).filter(|(_, it)| it.fits(&name)).collect();
        let (line, cells) = match fitting[..] {
            [(row, _)] => row,
            [] => return Err(format!("no row names {shown}")),
            [((first, _), _), ((second, _), _), ..] => {
                return Err(format!("lines {first} and {second} both name {shown}"));
            }
        };
        if let Some(other) = served.insert(cells, file) {
            let other = other.display();
            return Err(format!("line {line} fits {other} and {shown}: give more of the path"));
        }
        details_of(cells, &columns, defaults).map_err(|problem| format!("line {line}: {problem}"))
    });
    details.collect()
}

/// With the index of its key column.
fn sheet(path: &Path) -> Result<(Sheet, usize), String> {
    let mut problems = Vec::new();
    for key in KEYS {
        match Sheet::read(path, key) {
            Ok(sheet) => {
                let index = sheet.columns.iter().position(|name| name == key);
                return Ok((sheet, index.unwrap_or(0)));
            }
            Err(EvaluateError::File { cause, .. }) => return Err(cause.to_string()),
            Err(EvaluateError::NoHeader(_)) => {}
            Err(EvaluateError::Labels(problem)) => problems.push(problem),
            Err(other) => problems.push(other.to_string()),
        }
    }
    let no_header = || "no row names a column \"slide\" beside another column".into();
    Err(problems.into_iter().next().unwrap_or_else(no_header))
}

fn columns(names: &[String], key: usize) -> Result<Vec<Option<Column>>, String> {
    let columns: Vec<_> = names.iter().map(|name| column_named(name)).collect();
    for (index, (name, column)) in names.iter().zip(&columns).enumerate() {
        if column.is_some() && columns[..index].contains(column) {
            return Err(format!("the column {name:?} says what an earlier one does"));
        }
        if column.is_none() && index != key && !name.is_empty() {
            eprintln!("{}", printable(&format!("warning: the column {name:?} is not used")));
        }
    }
    match columns.iter().any(Option::is_some) {
        true => Ok(columns),
        false => Err("it has none of the columns patient_id, patient_name, accession, container, \
                      stain and pixel_size_um"
            .into()),
    }
}

fn details_of(
    cells: &[String],
    columns: &[Option<Column>],
    defaults: &Details,
) -> Result<Details, String> {
    let mut details = defaults.clone();
    for (cell, column) in cells.iter().zip(columns).filter(|(cell, _)| !cell.is_empty()) {
        match *column {
            Some(Column::Text(field)) => _ = details.texts.insert(field, field.parse(cell)?),
            Some(Column::PixelSize) => details.pixel_size_um = Some(parse_pixel_size_um(cell)?),
            None => {}
        }
    }
    Ok(details)
}

/// A file, as a cell or the command line names it.
struct Name {
    path: PathBuf,
    /// Where it leads, if to a file.
    real: Option<PathBuf>,
}

impl Name {
    /// A path starts at the table's folder. One that was typed on Windows serves too.
    fn new(cell: &str, folder: &Path) -> Self {
        let path = PathBuf::from(cell.replace('\\', "/"));
        Self { real: folder.join(&path).canonicalize().ok().filter(|it| it.is_file()), path }
    }

    fn of(file: &Path) -> Self {
        let path = std::path::absolute(file).unwrap_or_else(|_| file.into());
        Self { real: file.canonicalize().ok(), path }
    }

    /// A cell that leads to no file may be the end of a path, with or without the extension.
    fn fits(&self, file: &Self) -> bool {
        let is_end_of = |path: &Path| self.path.file_name().is_some() && path.ends_with(&self.path);
        match self.real {
            Some(_) => self.real == file.real,
            None => is_end_of(&file.path) || is_end_of(&file.path.with_extension("")),
        }
    }
}

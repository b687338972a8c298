//! A scanner's file: which images it has, where they lie, and what identifies it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use fimbria_formats::dicom::{Sha256, uid};
use fimbria_formats::disk;
use fimbria_formats::geometry::{Rect, SpacingUm};
use uuid::Uuid;

use super::ConvertError;
use super::copied::JpegTiles;
use super::details::{Details, Field, PIXEL_SIZES_UM};
use super::openslide::Handle;
use super::tiff::{self, Directory, Tiff};

/// A whole glass slide at 0.05 µm has 1,520,000 by 520,000.
const MAX_SIZE: (i64, i64) = (1 << 21, 1 << 19);
const MAX_THUMBNAIL_SIDE: u16 = 4096;
const FRAME_SIDE: u32 = 256;
const APERIO: &str = "aperio";
const HAMAMATSU: &str = "hamamatsu";
const MIRAX: &str = "mirax";
const GENERIC_TIFF: &str = "generic-tiff";

pub struct ScannerFile {
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) handle: Handle,
    pub(super) reopenings: usize,
    pub(super) properties: Properties,
    /// With a container.
    pub(super) details: Details,
    /// The file's pixel at which the DICOM starts.
    pub(super) corner: (i64, i64),
    /// Never empty. Finest first.
    pub(super) images: Vec<Image>,
    pub(super) icc_profile: Option<Vec<u8>>,
    seed: Uuid,
}

/// What becomes one instance.
pub(super) struct Image {
    /// OpenSlide's number for it. A thumbnail has none.
    pub level: Option<i32>,
    pub size: (u32, u32),
    /// As OpenSlide estimates it, and divides a read's corner by it.
    pub downsample: f64,
    /// The base level's pixels in one of its own, across and down.
    pub scale: (f64, f64),
    pub copied: Option<JpegTiles>,
    /// The middle of the first frame in which tissue runs into absent tiles, once it has been read.
    pub tissue_cut_at: Option<(u32, u32)>,
}

pub(super) struct Properties(BTreeMap<String, String>);

impl Properties {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    fn pair<T: FromStr>(&self, prefix: &str, [across, down]: [&str; 2]) -> Option<(T, T)> {
        let number = |name| self.number(&format!("openslide.{prefix}{name}"));
        number(across).zip(number(down))
    }

    fn level_size(&self, level: i32) -> Option<(i64, i64)> {
        self.pair(&format!("level[{level}]."), ["width", "height"])
    }

    fn vendor(&self) -> &str {
        self.text("openslide.vendor").unwrap_or_default()
    }
}

impl Image {
    pub fn name(&self) -> String {
        self.level.map_or("thumbnail".into(), |level| format!("level {level}"))
    }

    pub fn frame_size(&self) -> (u32, u32) {
        match (&self.copied, self.level) {
            (Some(tiles), _) => tiles.size,
            (None, Some(_)) => (FRAME_SIDE, FRAME_SIDE),
            (None, None) => self.size,
        }
    }

    pub fn frames_across(&self) -> usize {
        self.size.0.div_ceil(self.frame_size().0) as usize
    }

    /// The part of a frame that lies inside the image.
    pub fn frame_rect(&self, index: usize) -> Rect {
        let ((width, height), across) = (self.frame_size(), self.frames_across());
        let (x, y) = ((index % across) as u32 * width, (index / across) as u32 * height);
        Rect::new(x.into(), y.into(), width.min(self.size.0 - x), height.min(self.size.1 - y))
    }

    pub fn frame_count(&self) -> usize {
        self.frames_across() * self.size.1.div_ceil(self.frame_size().1) as usize
    }
}

impl ScannerFile {
    /// Decodes no level's pixels.
    pub fn open(path: &Path, details: &Details) -> Result<Self, ConvertError> {
        let unreadable = |cause: std::io::Error| ConvertError::Unreadable(cause.to_string());
        let file = File::open(path).map_err(unreadable)?;
        let handle = Handle::open(path)?;
        let properties = Properties(handle.properties());
        let directories = match Tiff::of(&file) {
            // Only in these is a directory's picture the level, tile for tile.
            Some(tiff) if [APERIO, GENERIC_TIFF].contains(&properties.vendor()) => {
                tiff.directories().map_err(unreadable)?
            }
            _ => Vec::new(),
        };
        if !is_brightfield(&properties, &directories) {
            return Err(ConvertError::NotBrightfield);
        }
        if properties.vendor() == GENERIC_TIFF && has_second_scan(&directories) {
            return Err(ConvertError::SeveralScans);
        }
        let mut images = levels(&properties, &directories, &file)?;
        if let ([base], APERIO) = (&images[..], properties.vendor()) {
            images.extend(thumbnail(&handle, &directories, base));
        }

        let mut details = details.clone();
        details.texts.entry(Field::Container).or_insert_with(|| container_of(path));
        let content = content_of(path, &properties).map_err(unreadable)?;
        let mut opened = Self {
            path: path.into(),
            corner: properties.pair("bounds-", ["x", "y"]).unwrap_or_default(),
            icc_profile: handle.icc_profile().map_err(ConvertError::Unreadable)?,
            reopenings: 0,
            seed: Uuid::nil(),
            file,
            handle,
            properties,
            details,
            images,
        };
        let said = Field::ALL.map(|field| opened.details.text(field)).join("\\");
        let spacing = opened.pixel_size_um().map(|it| it.x.to_string()).unwrap_or_default();
        let identity = format!("Fimbria's conversion of {content} {spacing} {said}");
        opened.seed = Uuid::new_v5(&Uuid::NAMESPACE_OID, identity.as_bytes());
        Ok(opened)
    }

    /// OpenSlide's name for it.
    pub fn format(&self) -> &str {
        self.properties.vendor()
    }

    pub fn container_id(&self) -> &str {
        self.details.text(Field::Container)
    }

    /// The same for the same file, name and details, and another for any other.
    pub fn series_uid(&self) -> String {
        self.uid("series")
    }

    pub(super) fn uid(&self, name: &str) -> String {
        uid::derived(self.seed, name)
    }

    /// The file's pixel at which the DICOM starts, since it holds only what was scanned.
    pub fn corner(&self) -> (i64, i64) {
        self.corner
    }

    /// Of the base level: the file's own, else the user's.
    pub fn pixel_size_um(&self) -> Option<SpacingUm> {
        let stated = self.properties.pair("mpp-", ["x", "y"]);
        let stated =
            stated.filter(|(x, y)| PIXEL_SIZES_UM.contains(x) && PIXEL_SIZES_UM.contains(y));
        stated
            .map(|(x, y)| SpacingUm { x, y })
            .or(self.details.pixel_size_um.map(SpacingUm::square))
    }

    /// Whether a place with no pixels is a loss. Most formats leave out glass on purpose, but
    /// Aperio's doesn't, and a lone level has no other to show that it was glass.
    pub(super) fn must_be_gapless(&self) -> bool {
        self.format() == APERIO || (self.format() == GENERIC_TIFF && self.images.len() == 1)
    }

    /// Whether it may leave tiles out. Hamamatsu's levels are whole pictures.
    pub(super) fn may_lack_tiles(&self) -> bool {
        !self.must_be_gapless() && self.format() != HAMAMATSU
    }
}

/// OpenSlide's hash leaves out the finer levels, so it is the same for a damaged copy.
fn content_of(path: &Path, properties: &Properties) -> std::io::Result<String> {
    let mut files = Vec::new();
    if properties.vendor() == MIRAX {
        files = disk::list(&path.with_extension(""))?;
        files.retain(|it| it.extension().is_some_and(|it| it.eq_ignore_ascii_case("dat")));
        files.sort();
    }
    files.push(path.into());
    let mut content = properties.text("openslide.quickhash-1").unwrap_or_default().to_owned();
    for file in files {
        content += &Sha256::of_file(&file)?.to_string();
    }
    Ok(content)
}

/// OpenSlide shows a plain TIFF's first page, and the pages that are marked as its reduced copies.
fn has_second_scan(directories: &[Directory<'_>]) -> bool {
    const REDUCED_OR_MASK: u64 = 0b101;
    let size = |it: &Directory<'_>| it.size().map(|(x, y)| (i64::from(x), i64::from(y)));
    let Some(whole) = directories.first().and_then(size) else { return false };
    // Some writers don't mark their levels.
    let is_smaller_copy = |own: (i64, i64)| {
        let scale = (whole.0 as f64 / own.0 as f64).midpoint(whole.1 as f64 / own.1 as f64);
        scale > 1.1 && scale_of(whole, own, scale).is_some()
    };
    directories.iter().skip(1).any(|it| {
        it.has(tiff::TILE_WIDTH)
            && it.number(tiff::NEW_SUBFILE_TYPE).unwrap_or(0) & REDUCED_OR_MASK == 0
            && !it.is_label_or_macro()
            && !size(it).is_some_and(is_smaller_copy)
    })
}

/// OpenSlide gives colours for any image.
fn is_brightfield(properties: &Properties, directories: &[Directory<'_>]) -> bool {
    const GREY: [u64; 2] = [0, 1];
    let colours = directories.first().and_then(|it| it.number(tiff::PHOTOMETRIC_INTERPRETATION));
    colours.is_none_or(|it| !GREY.contains(&it))
        && properties.text("mirax.GENERAL.SLIDE_TYPE").is_none_or(|it| !it.contains("FLUOR"))
}

fn levels(
    properties: &Properties,
    directories: &[Directory<'_>],
    file: &File,
) -> Result<Vec<Image>, ConvertError> {
    let whole = properties.level_size(0).unwrap_or_default();
    let (width, height) = properties.pair("bounds-", ["width", "height"]).unwrap_or(whole);
    let (long, short) = (width.max(height), width.min(height));
    if short < 1 || long > MAX_SIZE.0 || short > MAX_SIZE.1 {
        return Err(ConvertError::Size(width, height));
    }
    // Where a tile is empty, Aperio's coarser levels hold rubbish, which OpenSlide knows to avoid.
    let mut lengths = directories.iter().filter_map(|it| it.numbers(tiff::TILE_BYTE_COUNTS));
    let can_copy = !lengths.any(|lengths| lengths.contains(&0));

    let mut images: Vec<Image> = Vec::new();
    for level in 0..properties.number("openslide.level-count").unwrap_or(0) {
        let downsample = properties.number(&format!("openslide.level[{level}].downsample"));
        let Some((own, downsample)) = properties.level_size(level).zip(downsample) else {
            continue;
        };
        let Some(scale) = scale_of(whole, own, downsample) else { continue };
        let size = match (width, height) == whole {
            true => (own.0 as u32, own.1 as u32),
            false => [width, height].map(|side| (side as f64 / scale).ceil() as u32).into(),
        };
        let directory =
            directories.iter().find(|it| it.has(tiff::TILE_WIDTH) && it.size() == Some(size));
        let is_coarser = images.last().is_none_or(|finer| scale > 1.1 * finer.scale.0);
        if is_coarser && (level == 0 || !directory.is_some_and(Directory::is_label_or_macro)) {
            let copied = directory.filter(|_| can_copy).and_then(|it| JpegTiles::of(it, file));
            images.push(Image {
                level: Some(level),
                size,
                downsample,
                scale: (scale, scale),
                copied,
                tissue_cut_at: None,
            });
        }
    }
    match images.first() {
        Some(Image { level: Some(0), .. }) => Ok(images),
        _ => Err(ConvertError::Unreadable("it has no base level".into())),
    }
}

/// OpenSlide estimates from sizes that were rounded, so that 4 becomes 4.0003. `None` for a picture
/// of another shape, which is no level.
fn scale_of(whole: (i64, i64), own: (i64, i64), estimate: f64) -> Option<f64> {
    let is_within = |scale: f64, share: f64, pixels: f64| {
        [(whole.0, own.0), (whole.1, own.1)].into_iter().all(|(whole, own)| {
            own > 0 && (whole as f64 / scale - own as f64).abs() < pixels.max(share * own as f64)
        })
    };
    let exact = [estimate.log2().round().exp2(), estimate.round()];
    let exact = exact.into_iter().find(|scale| is_within(*scale, 0.0, 1.0));
    exact.or(is_within(estimate, 0.005, 2.0).then_some(estimate))
}

/// The only other view of a lone level. OpenSlide calls Aperio's second picture the thumbnail,
/// even where that is the label.
fn thumbnail(handle: &Handle, directories: &[Directory<'_>], base: &Image) -> Option<Image> {
    let directory = directories.get(1).filter(|it| !it.is_label_or_macro())?;
    let (width, height) = handle.thumbnail_size()?;
    let size = (u32::from(width), u32::from(height));
    let scale =
        (f64::from(base.size.0) / f64::from(width), f64::from(base.size.1) / f64::from(height));
    let downsample = scale.0.midpoint(scale.1);
    let wide = |(across, down): (u32, u32)| (across.into(), down.into());
    let fits = directory.number(tiff::NEW_SUBFILE_TYPE).unwrap_or(0) == 0
        && width.max(height) <= MAX_THUMBNAIL_SIDE
        && scale_of(wide(base.size), wide(size), downsample).is_some();
    fits.then_some(Image {
        level: None,
        size,
        downsample,
        scale,
        copied: None,
        tissue_cut_at: None,
    })
}

/// The end of the file's name, where names differ.
fn container_of(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let start = stem.ceil_char_boundary(stem.len().saturating_sub(Field::Container.max_bytes()));
    Some(stem[start..].trim()).filter(|name| !name.is_empty()).unwrap_or("slide").into()
}

//! Writes a file's images: all of them to keep, or those that one command needs.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use dicom_dictionary_std::uids::JPEG_BASELINE8_BIT;
use fimbria_formats::dicom::write::{EncapsulatedFile, write_without_pixels};
use fimbria_formats::disk;
use fimbria_formats::geometry::Rect;
use fimbria_formats::slide::{Instance, Slide};
use tempfile::TempDir;

use super::frames::FRAMES_PER_THREAD;
use super::{ConvertError, ScannerFile};

/// Stands for a frame that could not be read. It does not decode, so that an analysis knows of the
/// gap. A white frame would pass for glass.
const LOST_FRAME: [u8; 4] = [0xFF, 0xD8, 0xFF, 0xD9];
/// A level of so many pixels is converted in about a second.
const SMALL_LEVEL_PIXELS: u64 = 1 << 25;

/// What the machine lends to a conversion.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub threads: usize,
    /// Is told the frames that are done, and their total.
    pub progress: &'a dyn Fn(u64, u64),
}

/// A slide in a scratch folder, which lasts as long as this does.
pub struct Temporary {
    pub slide: Slide,
    /// The first fault of each image that has lost frames.
    pub damage: Vec<ConvertError>,
    folder: TempDir,
}

#[derive(Clone, Copy, PartialEq)]
enum OnDamage {
    Refuse,
    /// A lesion elsewhere on the slide must still be found.
    MarkFrames,
}

impl ScannerFile {
    /// Writes every image into a new `folder`, which appears whole or not at all. Returns false if
    /// it was there already.
    pub fn convert(&mut self, folder: &Path, work: Work<'_>) -> Result<bool, ConvertError> {
        let draft = folder.with_added_extension(disk::DRAFT);
        if folder.exists() {
            return Ok(false);
        }
        fs::create_dir_all(&draft)?;
        let _turn = disk::take_turn(&draft)?;
        let mut write = || {
            if folder.exists() {
                return Ok(false);
            }
            self.write_images(0..self.images.len(), &draft, OnDamage::Refuse, work)?;
            disk::list(&draft)?.iter().chain([&draft]).try_for_each(|path| disk::sync(path))?;
            fs::rename(&draft, folder)?;
            disk::sync(&folder.join(".."))?;
            Ok(true)
        };
        let written = write();
        // After a success there is none.
        let _ = fs::remove_dir_all(&draft);
        written
    }

    /// The slide's headers, with no pixels.
    pub fn headers(&self) -> Result<Temporary, ConvertError> {
        let folder = disk::private_scratch("fimbria-convert-")?;
        // With no spacing, nothing would show that the others are levels of the same slide.
        let count = if self.pixel_size_um().is_some() { self.images.len() } else { 1 };
        for (index, image) in self.images.iter().enumerate().take(count) {
            let path = self.path_of(index, folder.path());
            write_without_pixels(&path, JPEG_BASELINE8_BIT, &self.header(image, None)?)?;
        }
        Ok(Temporary { slide: slide_in(folder.path())?, damage: Vec::new(), folder })
    }

    /// The slide with the pixels that a stage of this spacing or a coarser one reads, or else all.
    /// Finer levels are there as headers, since outlines count in the finest level's pixels.
    pub fn temporary(
        &mut self,
        spacing_um: Option<f64>,
        work: Work<'_>,
    ) -> Result<Temporary, ConvertError> {
        let Temporary { slide, folder, .. } = self.headers()?;
        let first = match spacing_um.map(|spacing_um| slide.level_for(spacing_um)) {
            None => 0,
            Some(Ok(level)) => {
                let finer = slide.levels().iter().take_while(|it| it.grid != level.grid).count();
                // The coarsest level needs a finer one to be checked against.
                finer.min(self.images.len().saturating_sub(2))
            }
            Some(Err(_)) => self.images.len(),
        };
        let (count, path) = (self.images.len(), folder.path());
        let mut damage = self.write_images(first..count, path, OnDamage::MarkFrames, work)?;
        // The next finer level is one more view, where it is cheap or another view is damaged.
        if (1..count).contains(&first) {
            let (columns, rows) = self.images[first - 1].size;
            if !damage.is_empty() || u64::from(columns) * u64::from(rows) <= SMALL_LEVEL_PIXELS {
                damage.extend(self.write_images(
                    first - 1..first,
                    path,
                    OnDamage::MarkFrames,
                    work,
                )?);
            }
        }
        Ok(Temporary { slide: slide_in(folder.path())?, damage, folder })
    }

    fn path_of(&self, image: usize, folder: &Path) -> PathBuf {
        folder.join(format!("{}.dcm", self.images[image].name().replace(' ', "-")))
    }

    fn write_images(
        &mut self,
        images: Range<usize>,
        folder: &Path,
        on_damage: OnDamage,
        work: Work<'_>,
    ) -> Result<Vec<ConvertError>, ConvertError> {
        self.pixel_size_um().ok_or(ConvertError::NoPixelSize)?;
        let total =
            self.images[images.clone()].iter().map(|image| image.frame_count() as u64).sum();
        let (mut done, mut damage) = (0, Vec::new());
        for image in images {
            let progress = &|frames, _| (work.progress)(done + frames, total);
            damage.extend(self.write_image(image, folder, on_damage, Work { progress, ..work })?);
            done += self.images[image].frame_count() as u64;
        }
        Ok(damage)
    }

    /// Holds one batch of frames at a time.
    fn write_image(
        &mut self,
        image: usize,
        folder: &Path,
        on_damage: OnDamage,
        work: Work<'_>,
    ) -> Result<Option<ConvertError>, ConvertError> {
        let (count, name) = (self.images[image].frame_count(), self.images[image].name());
        let damaged = |cause| ConvertError::Damaged { image: name.clone(), cause };
        let (path, header) = (self.path_of(image, folder), self.header(&self.images[image], None)?);
        let mut file = EncapsulatedFile::create(&path, JPEG_BASELINE8_BIT, header, count)?;
        let (batch, mut damage) = (work.threads.saturating_mul(FRAMES_PER_THREAD), None);
        let colours = self.settle_colours(image);
        for start in (0..count).step_by(batch) {
            self.recover();
            let indices = start..count.min(start.saturating_add(batch));
            let verify = on_damage == OnDamage::Refuse;
            let frames = match &colours {
                Ok(()) => self.frames(&self.images[image], indices.clone(), verify),
                Err(cause) => vec![Err(cause.clone()); indices.len()],
            };
            for (index, frame) in indices.clone().zip(frames) {
                let frame = match on_damage {
                    OnDamage::Refuse => frame.map_err(damaged)?,
                    OnDamage::MarkFrames => {
                        let again =
                            |_| colours.clone().and_then(|()| self.frame_again(image, index));
                        frame.or_else(again).unwrap_or_else(|cause| {
                            damage.get_or_insert(damaged(cause));
                            LOST_FRAME.to_vec().into()
                        })
                    }
                };
                // The header grows by this, and the frames follow it, so the image starts anew.
                if frame.has_untold_cut {
                    let Rect { x, y, width, height } = self.images[image].frame_rect(index);
                    self.images[image].tissue_cut_at =
                        Some((x as u32 + width / 2, y as u32 + height / 2));
                    drop(file);
                    return self.write_image(image, folder, on_damage, work);
                }
                file.push(&frame.jpeg)?;
            }
            (work.progress)(indices.end as u64, count as u64);
        }
        let header = self.header(&self.images[image], Some(file.frame_bytes()))?;
        file.finish(header)?;
        Ok(damage)
    }
}

fn slide_in(folder: &Path) -> io::Result<Slide> {
    let instances = disk::list(folder)?.into_iter().map(|path| Instance::read(&path));
    let slides = Slide::group(instances.collect::<Result<_, _>>().map_err(io::Error::other)?);
    let [slide] =
        slides.try_into().map_err(|_| io::Error::other("its levels do not form one slide"))?;
    Ok(slide)
}

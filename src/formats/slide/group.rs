//! Which instances are one slide. The standard has no such entity.
//!
//! In doubt an image starts a slide of its own, where it gets a result. Inside another's pyramid
//! it might never be read.

use std::collections::BTreeMap;

use super::acquisition::{agree, are_other_acquisitions, are_rescans, contradict, times_are_apart};
use super::concatenation::{join_parts, leading};
use super::image::Image;
use super::level::distance_um;
use super::views::best_view;
use super::{Header, Instance, Level, Role, Slide};

/// Spacings nearer than this ratio are one resolution.
const SAME_SPACING: f64 = 1.02;
/// Between series, so that a rescan on another scanner is not taken for a level.
const SAME_SPACING_ACROSS_SERIES: f64 = 1.2;

/// One pixel matrix: an instance, or the parts of a concatenation.
struct Matrix {
    parts: Vec<Instance>,
    header: Header,
    /// `None` if it states none.
    spacing_um: Option<f64>,
}

/// The matrices of one scan, finest first.
type Pyramid = Vec<Matrix>;

pub(super) fn group(mut instances: Vec<Instance>) -> Vec<Slide> {
    instances.sort_by(|a, b| (a.uid(), &a.path).cmp(&(b.uid(), &b.path)));
    instances.dedup();
    let mut studies: BTreeMap<String, Vec<Instance>> = BTreeMap::new();
    for instance in instances {
        if matches!(instance.header.role, Role::Volume | Role::Thumbnail) {
            studies.entry(instance.header.study_uid.clone()).or_default().push(instance);
        }
    }
    studies.into_values().flat_map(group_study).collect()
}

fn group_study(instances: Vec<Instance>) -> Vec<Slide> {
    let (volumes, thumbnails): (Vec<_>, Vec<_>) =
        instances.into_iter().partition(|instance| instance.header.role == Role::Volume);
    let mut slides: Vec<Slide> = pyramids(matrices(volumes)).into_iter().map(slide).collect();
    for thumbnail in thumbnails {
        let header = &thumbnail.header;
        let closeness = |slide: &Slide| {
            // Another slide's thumbnail may be more like it than its own levels are.
            let has_level = slide.instances[0].header.role == Role::Volume;
            let others = slide.instances.iter().map(|instance| &instance.header);
            let others = others.filter(|other| !has_level || other.role == Role::Volume);
            let related = |other: &&Header| {
                let same_scan =
                    agree(&other.frame_of_reference_uid, &header.frame_of_reference_uid)
                        || agree(&other.image.acquisition_uid, &header.image.acquisition_uid);
                other.series_uid == header.series_uid
                    || other.container_id == header.container_id
                    || (same_scan && !contradict(&other.container_id, &header.container_id))
            };
            others.filter(related).map(|other| affinity(other, header)).max()
        };
        let scored = slides.iter_mut().filter_map(|slide| Some((closeness(slide)?, slide)));
        match scored.rev().max_by_key(|(closeness, _)| *closeness) {
            Some((_, slide)) => slide.instances.push(thumbnail),
            // A slide of which nothing else came must not pass in silence.
            None => {
                slides.push(Slide { instances: vec![thumbnail], levels: vec![], unused: vec![] })
            }
        }
    }
    slides.sort_by_cached_key(|slide| {
        (slide.header().series_uid.clone(), slide.instances[0].uid().to_owned())
    });
    slides
}

/// Finest first, and those with no spacing last.
fn matrices(volumes: Vec<Instance>) -> Vec<Matrix> {
    let mut matrices: Vec<Matrix> = join_parts(volumes).into_iter().map(Matrix::new).collect();
    matrices.sort_by(|a, b| {
        let spacing = |matrix: &Matrix| matrix.spacing_um.unwrap_or(f64::INFINITY);
        spacing(a)
            .total_cmp(&spacing(b))
            .then(a.image().instance_number.cmp(&b.image().instance_number))
    });
    matrices
}

fn pyramids(matrices: Vec<Matrix>) -> Vec<Pyramid> {
    let mut pyramids: Vec<Pyramid> = Vec::new();
    let mut rest = matrices.into_iter();
    while let Some(matrix) = rest.next() {
        let fits = |pyramid: &Pyramid| matrix.fit(pyramid);
        let scores: Vec<_> = pyramids.iter().map(fits).collect();
        let best = scores.iter().flatten().max();
        let mut homes =
            (0..scores.len()).filter(|&index| best.is_some() && scores[index].as_ref() == best);
        // Rescans that nothing tells apart pair up in order, but only if each gets one. Otherwise
        // one scan's level could stand in for the other, which would never be read.
        let enough = |first: usize, others: usize| {
            let peers = rest.as_slice().iter().take_while(|next| next.same_resolution(&matrix));
            let rivals = peers.filter(|peer| peer.fit(&pyramids[first]).as_ref() == best);
            rivals.take(others).count() == others
        };
        match homes.next().filter(|&first| enough(first, homes.count())) {
            Some(index) => pyramids[index].push(matrix),
            None => pyramids.push(vec![matrix]),
        }
    }
    pyramids
}

/// What two instances share, the most telling first.
fn affinity(a: &Header, b: &Header) -> [bool; 6] {
    [
        a.image.pyramid_uid == b.image.pyramid_uid,
        a.series_uid == b.series_uid,
        a.image.acquisition_uid == b.image.acquisition_uid,
        a.frame_of_reference_uid == b.frame_of_reference_uid,
        a.image.acquisition_date_time == b.image.acquisition_date_time,
        a.image.orientation == b.image.orientation,
    ]
}

impl Matrix {
    fn new(parts: Vec<Instance>) -> Self {
        let header = leading(&parts).header.clone();
        let spacing_um = header.image.spacing_um().map(|spacing| spacing.coarsest());
        Self { parts, header, spacing_um }
    }

    fn image(&self) -> &Image {
        &self.header.image
    }

    fn same_series(&self, other: &Self) -> bool {
        self.header.series_uid == other.header.series_uid
    }

    /// By series, or by the rule of the Slim viewer.
    fn is_linked_to(&self, other: &Self) -> bool {
        let (a, b) = (&self.header, &other.header);
        self.same_series(other)
            || (a.frame_of_reference_uid.is_some()
                && a.frame_of_reference_uid == b.frame_of_reference_uid
                && a.container_id == b.container_id
                && a.image.acquisition_uid == b.image.acquisition_uid)
    }

    fn same_resolution(&self, other: &Self) -> bool {
        let limit = if self.same_series(other) { SAME_SPACING } else { SAME_SPACING_ACROSS_SERIES };
        match (self.spacing_um, other.spacing_um) {
            (Some(a), Some(b)) => a.max(b) < a.min(b) * limit,
            _ => self.image().matrix_size == other.image().matrix_size,
        }
    }

    /// The same field in another focal plane or another light, or its planes fused.
    fn is_other_view_of(&self, other: &Self) -> bool {
        let (a, b) = (self.image(), other.image());
        let paths = |image: &Image| image.optical_paths.first().cloned();
        let one_scan = agree(&a.acquisition_uid, &b.acquisition_uid) || self.same_series(other);
        a.matrix_size == b.matrix_size
            && a.origin_mm == b.origin_mm
            && !are_rescans(&self.header, &other.header)
            && (a.fused != b.fused
                || (one_scan
                    && (contradict(&paths(a), &paths(b)) || contradict(&a.z_offset, &b.z_offset))))
    }

    /// Two levels of one pyramid, of which one states the other's spacing. Apart, each would be
    /// analysed at that spacing.
    fn is_scaled_copy_of(&self, other: &Self) -> bool {
        let (a, b) = (self.image(), other.image());
        let (small, large) = (a.matrix_size.min(b.matrix_size), a.matrix_size.max(b.matrix_size));
        let factor = (f64::from(large.0) / f64::from(small.0)).round();
        let shrinks =
            |large: u32, small: u32| (f64::from(large) / factor - f64::from(small)).abs() <= 1.0;
        let apart_um = a.origin_mm.zip(b.origin_mm).map_or(0.0, |(a, b)| distance_um(a, b));
        factor >= 2.0
            && shrinks(large.0, small.0)
            && shrinks(large.1, small.1)
            && self.spacing_um.is_some_and(|spacing_um| apart_um <= factor * spacing_um)
            && affinity(&self.header, &other.header) == [true; 6]
    }

    /// Whether the two have the same corner, and the same size, give or take a pixel of the
    /// coarser; then the same, give or take a tile of padding.
    fn same_field(&self, other: &Self) -> [bool; 3] {
        let (a, b) = (self.image(), other.image());
        let pixel_um = self.spacing_um.into_iter().chain(other.spacing_um).fold(0.0, f64::max);
        let corner = match (a.origin_mm, b.origin_mm) {
            (Some(a), Some(b)) => distance_um(a, b) <= 2.0 * pixel_um,
            (a, b) => a == b,
        };
        let sides = |image: &Image| [image.matrix_size.0, image.matrix_size.1].map(f64::from);
        let (fine, coarse, tile) = match sides(a) > sides(b) {
            true => (sides(a), sides(b), b.tile_size),
            false => (sides(b), sides(a), a.tile_size),
        };
        let scale = match self.spacing_um.zip(other.spacing_um) {
            Some((a, b)) => a.min(b) / a.max(b),
            None => coarse[0] / fine[0],
        };
        let error = (fine[0] * scale - coarse[0]).abs().max((fine[1] * scale - coarse[1]).abs());
        [corner, error <= 2.0, error <= f64::from(tile.0.max(tile.1))]
    }

    /// How well it belongs in a pyramid, or `None` if it can't.
    fn fit(&self, pyramid: &Pyramid) -> Option<impl Ord + use<>> {
        let linked = || pyramid.iter().filter(|member| self.is_linked_to(member));
        let shared = linked().map(|member| affinity(&member.header, &self.header)).max()?;
        let peers = || pyramid.iter().filter(|member| self.same_resolution(member));
        let another_pyramid = peers().next().is_none()
            && !shared[0]
            && pyramid
                .iter()
                .any(|member| contradict(&member.image().pyramid_uid, &self.image().pyramid_uid));
        let another_container = pyramid
            .iter()
            .any(|member| contradict(&member.header.container_id, &self.header.container_id));
        let another_acquisition =
            pyramid.iter().any(|member| are_other_acquisitions(&member.header, &self.header));
        let second_image =
            !peers().all(|peer| self.is_other_view_of(peer) || self.is_scaled_copy_of(peer));
        if another_pyramid || another_container || another_acquisition || second_image {
            return None;
        }
        let field = self.same_field(pyramid.first()?);
        // With no spacing, only its shape can show that it is a level and no second image.
        if self.spacing_um.is_none() && pyramid.first()?.spacing_um.is_some() && !field[2] {
            return None;
        }
        // Where all else is equal, it continues the pyramid that reaches nearest to it.
        let spacings = pyramid.last()?.spacing_um.zip(self.spacing_um);
        let nearness = spacings.map(|(last, own)| (4.0 * (last / own).log2()).round() as i64);
        let near_in_time = linked().any(|member| !times_are_apart(&member.header, &self.header));
        Some((shared, field, near_in_time, nearness))
    }
}

fn slide(pyramid: Pyramid) -> Slide {
    let (mut levels, mut unused) = (Vec::new(), Vec::new());
    for views in pyramid.chunk_by(Matrix::same_resolution) {
        let mut usable = Vec::new();
        for view in views {
            match Level::new(&view.parts) {
                Ok(level) => usable.push(level),
                Err(reason) => unused.push(reason),
            }
        }
        levels.extend(best_view(usable));
    }
    let mut instances: Vec<Instance> =
        pyramid.into_iter().flat_map(|matrix| matrix.parts).collect();
    // The first speaks for the slide, so it should be one that can be read.
    let first = levels
        .first()
        .and_then(|level| instances.iter().position(|instance| instance == level.lead()));
    instances[..=first.unwrap_or(0)].rotate_right(1);
    Slide { instances, levels, unused }
}

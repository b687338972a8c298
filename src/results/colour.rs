//! A finding's colour, the same in the picture and in a viewer.

use crate::bundle::{Finding, Manifest};
use crate::findings::Cause;
use crate::slide::Rgb;

const VERDICT_COLOUR: Rgb = [230, 0, 0];
/// The first six are off the green-to-red scale of probabilities, and none is the pink or purple of H&E.
#[rustfmt::skip]
const PALETTE: [Rgb; 18] = [
    [0, 190, 230], [0, 50, 255], [120, 70, 20], [0, 110, 120], [130, 160, 255], [70, 70, 70],
    [255, 140, 0], [0, 160, 60], [240, 220, 0], [0, 0, 120], [150, 240, 200], [130, 130, 0],
    [128, 0, 0], [150, 230, 0], [0, 80, 30], [210, 170, 110], [0, 120, 200], [0, 0, 0],
];

pub fn of(finding: &Finding, manifest: &Manifest) -> Rgb {
    let verdicts = manifest.verdict.as_ref().map(|rule| &rule.finding);
    let mut others = manifest.findings.iter().filter(|other| Some(&other.name) != verdicts);
    match (finding.color, others.position(|other| other.name == finding.name)) {
        (Some(color), _) => color.0,
        (None, Some(index)) => PALETTE[index % PALETTE.len()],
        (None, None) => VERDICT_COLOUR,
    }
}

pub fn of_cause(cause: Cause) -> Rgb {
    match cause {
        Cause::Color => [255, 245, 0],
        Cause::Sharpness => [0, 235, 235],
        Cause::Novelty => [255, 255, 255],
    }
}

/// From green at 0, through yellow, to red at 255.
pub fn of_probability(probability: u8) -> Rgb {
    let twice = 2 * u32::from(probability);
    [twice.min(255) as u8, ((510 - twice).min(255) * 220 / 255) as u8, 0]
}

/// sRGB as the three values of PS3.3 C.10.7.1.1, with D65 as white, which is how viewers read them.
pub fn cielab(rgb: Rgb) -> [u32; 3] {
    let [red, green, blue] = rgb.map(|value| match f64::from(value) / 255.0 {
        dark @ ..=0.04045 => dark / 12.92,
        light => ((light + 0.055) / 1.055).powf(2.4),
    });
    let [x, y, z] = [
        (0.4124 * red + 0.3576 * green + 0.1805 * blue) / 0.95047,
        0.2126 * red + 0.7152 * green + 0.0722 * blue,
        (0.0193 * red + 0.1192 * green + 0.9505 * blue) / 1.08883,
    ]
    .map(|share| if share > 0.008856 { share.cbrt() } else { 7.787 * share + 16.0 / 116.0 });
    let chroma = |value: f64| (value + 128.0) / 255.0;
    [(116.0 * y - 16.0) / 100.0, chroma(500.0 * (x - y)), chroma(200.0 * (y - z))]
        .map(|share| (share.clamp(0.0, 1.0) * 65535.0).round() as u32)
}

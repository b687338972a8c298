//! A finding's colour, the same in the picture and in a viewer.

use fimbria_formats::bundle::{Finding, Manifest};
use fimbria_formats::findings::Cause;
use fimbria_formats::slide::Rgb;

/// Okabe and Ito's vermilion and yellow, then black. To a reader who lacks red or green cones, H&E
/// looks blue and grey, so these stand out on it, and they differ in lightness.
const FLAGGING: [Rgb; 3] = [[213, 94, 0], [240, 228, 66], [0, 0, 0]];
/// For such a reader, the first six are far from each other and from those above.
#[rustfmt::skip]
const OTHERS: [Rgb; 18] = [
    [0, 50, 255], [0, 158, 115], [0, 190, 230], [0, 0, 120], [150, 240, 200], [128, 0, 0],
    [0, 110, 120], [255, 140, 0], [130, 160, 255], [70, 70, 70], [210, 170, 110], [0, 80, 30],
    [240, 220, 0], [0, 120, 200], [120, 70, 20], [150, 230, 0], [130, 130, 0], [0, 0, 0],
];

pub fn of(finding: &Finding, manifest: &Manifest) -> Rgb {
    let rules = manifest.verdict.iter();
    let mut flagging = rules.flat_map(|rule| {
        std::iter::once(&rule.finding).chain(rule.also.iter().map(|also| &also.finding))
    });
    let others = manifest.findings.iter().filter(|it| manifest.threshold_of(&it.name).is_none());
    match (finding.color, flagging.position(|name| *name == finding.name)) {
        (Some(color), _) => color.0,
        (None, Some(index)) => FLAGGING[index % FLAGGING.len()],
        (None, None) => {
            OTHERS[others.take_while(|it| it.name != finding.name).count() % OTHERS.len()]
        }
    }
}

/// For the rim of a line, so that it shows on pale and on dark tissue.
pub fn contrasting(colour: Rgb) -> Rgb {
    let [lightness, ..] = cielab(colour);
    if lightness > u32::from(u16::MAX) * 6 / 10 { [20; 3] } else { [255; 3] }
}

pub fn of_cause(cause: Cause) -> Rgb {
    match cause {
        Cause::Color => [255, 245, 0],
        Cause::Sharpness => [0, 235, 235],
        Cause::Novelty => [0, 158, 115],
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

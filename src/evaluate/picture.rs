//! A result's overlay, small enough to stand inside a page.

use std::error::Error;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};

const MAX_SIDE_PX: usize = 1100;

/// A `data:` URL of the PNG file, shrunk by a whole factor.
pub fn data_url(path: &Path) -> Result<String, Box<dyn Error>> {
    let mut decoder = png::Decoder::new(BufReader::new(File::open(path)?));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info()?;
    let mut samples = vec![0; reader.output_buffer_size().ok_or("the picture is too large")?];
    let frame = reader.next_frame(&mut samples)?;

    let (width, height, channels) =
        (frame.width as usize, frame.height as usize, frame.color_type.samples());
    let factor = width.max(height).div_ceil(MAX_SIDE_PX);
    let (columns, rows) = (width / factor, height / factor);
    let mean = |at: usize| {
        let (x, y, channel) =
            (at / channels % columns * factor, at / channels / columns * factor, at % channels);
        let under = (y..y + factor)
            .flat_map(|y| (x..x + factor).map(move |x| (y * width + x) * channels + channel));
        (under.map(|index| usize::from(samples[index])).sum::<usize>() / (factor * factor)) as u8
    };
    let shrunk: Vec<u8> = (0..columns * rows * channels).map(mean).collect();

    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, columns as u32, rows as u32);
    encoder.set_color(frame.color_type);
    encoder.write_header()?.write_image_data(&shrunk)?;
    Ok(format!("data:image/png;base64,{}", BASE64_STANDARD.encode(file)))
}

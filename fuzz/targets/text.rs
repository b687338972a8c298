//! A Specific Character Set, a line break, and a value's bytes. Also the names of stains.
#![no_main]

mod entry;

use dicom_core::VR;
use fimbria_formats::dicom::CharacterSet;
use fimbria_formats::slide::stains_fit;

fn run(input: &[u8]) {
    let mut halves = input.splitn(2, |&byte| byte == b'\n');
    let declared = String::from_utf8_lossy(halves.next().unwrap_or_default());
    let terms: Vec<String> = declared.split('\\').map(String::from).collect();
    let value = halves.next().unwrap_or_default();
    for vr in [VR::PN, VR::LO, VR::UT] {
        let text = CharacterSet::named(&terms).decode(value, vr);
        if value.is_ascii() && !value.contains(&0x1B) {
            assert_eq!(text.as_deref().map(str::as_bytes), Some(value));
        }
        stains_fit(&["H&E".into()], &text);
    }
}

//! Whether two instances come from one pass of a scanner. No single attribute tells: converters
//! give each level its own frame of reference, or stamp each with the time of its writing.

use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::Header;

/// No slide is scanned twice within this.
const ONE_MOMENT: SignedDuration = SignedDuration::from_secs(30);

/// Whether both are stated, and differ.
pub(super) fn contradict<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
    a.is_some() && b.is_some() && a != b
}

/// Whether both are stated, and equal.
pub(super) fn agree<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
    a.is_some() && a == b
}

/// Times that differ and don't both reach to the second count as apart.
pub(super) fn times_are_apart(a: &Header, b: &Header) -> bool {
    let (a, b) = (&a.image.acquisition_date_time, &b.image.acquisition_date_time);
    let parsed =
        |text: &Option<String>| DateTime::strptime("%Y%m%d%H%M%S", text.as_ref()?.get(..14)?).ok();
    contradict(a, b)
        && parsed(a).zip(parsed(b)).is_none_or(|(a, b)| a.duration_since(b).abs() > ONE_MOMENT)
}

/// For images at one spacing: whether they are two scans, and not planes, paths or pieces of one.
pub(super) fn are_rescans(a: &Header, b: &Header) -> bool {
    let (first, second) = (&a.image, &b.image);
    if first.acquisition_uid.is_some() && second.acquisition_uid.is_some() {
        return first.acquisition_uid != second.acquisition_uid;
    }
    let same_time_and_place = agree(&first.acquisition_date_time, &second.acquisition_date_time)
        && agree(&a.frame_of_reference_uid, &b.frame_of_reference_uid);
    contradict(&a.frame_of_reference_uid, &b.frame_of_reference_uid)
        || times_are_apart(a, b)
        || (contradict(&first.pyramid_uid, &second.pyramid_uid) && !same_time_and_place)
}

/// For images at any spacings, where it takes two signs, since each alone is a converter's habit.
pub(super) fn are_other_acquisitions(a: &Header, b: &Header) -> bool {
    let (first, second) = (&a.image.acquisition_uid, &b.image.acquisition_uid);
    let moved = contradict(&a.frame_of_reference_uid, &b.frame_of_reference_uid);
    times_are_apart(a, b) && (contradict(first, second) || (moved && !agree(first, second)))
}

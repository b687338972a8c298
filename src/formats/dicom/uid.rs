//! UIDs under the root 2.25, which needs no registration (PS3.5 B.2).

use uuid::Uuid;

/// Names Fimbria in file meta information and in association requests.
pub const IMPLEMENTATION_CLASS_UID: &str = "2.25.249767615354162697754185668765407794883";
pub const IMPLEMENTATION_VERSION_NAME: &str = concat!("FIMBRIA_", env!("CARGO_PKG_VERSION"));
const _: () = assert!(IMPLEMENTATION_VERSION_NAME.len() <= 16, "it has to fit an SH value");

/// The same UID for the same seed and name, and another for any other.
pub fn derived(seed: Uuid, name: &str) -> String {
    from_uuid(Uuid::new_v5(&seed, name.as_bytes()))
}

pub fn random() -> String {
    from_uuid(Uuid::new_v4())
}

fn from_uuid(uuid: Uuid) -> String {
    format!("2.25.{}", uuid.as_u128())
}

/// Whether `text` keeps the rules of PS3.5 9.1. Such a UID holds only digits and single dots.
pub fn is_valid(text: &str) -> bool {
    let is_number = |part: &str| {
        let digits = !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        digits && (part == "0" || !part.starts_with('0'))
    };
    text.len() <= 64 && text.contains('.') && text.split('.').all(is_number)
}

/// Looser than [`is_valid`], because real equipment writes components with leading zeros.
pub fn is_tolerable(text: &str) -> bool {
    text.len() <= 64
        && text.starts_with(|first: char| first.is_ascii_digit())
        && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_becomes_the_uid_of_the_standards_example() {
        let uuid = Uuid::from_u128(0xf81d4fae_7dec_11d0_a765_00a0c91e6bf6);
        assert_eq!(from_uuid(uuid), "2.25.329800735698586629295641978511506172918");
    }

    #[test]
    fn a_derived_uid_is_the_version_5_uuid_of_rfc_9562() {
        let expected = Uuid::from_u128(0x2ed6657d_e927_568b_95e1_2665a8aea6a2);
        assert_eq!(derived(Uuid::NAMESPACE_DNS, "www.example.com"), from_uuid(expected));
    }

    #[test]
    fn only_dotted_numbers_are_valid() {
        assert!(is_valid(IMPLEMENTATION_CLASS_UID) && is_valid("1.2.0.840"));
        for text in ["", "1", "1..2", "1.2.", "1.02", "1.2a", "../1", &"1.".repeat(33)[..65]] {
            assert!(!is_valid(text), "{text:?}");
        }
    }
}

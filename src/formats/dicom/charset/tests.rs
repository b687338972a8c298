use proptest::prelude::*;

use super::*;

fn name(terms: &str, bytes: &[u8]) -> Option<String> {
    let terms: Vec<String> = terms.split('\\').map(String::from).collect();
    CharacterSet::named(&terms).decode(bytes, VR::PN)
}

/// PS3.5 annexes H, I, J and K.
#[test]
fn the_standards_examples_decode() {
    let examples: [(&str, &[u8], &str); 6] = [
        (
            "\\ISO 2022 IR 87",
            b"Yamada^Tarou=\x1b$B;3ED\x1b(B^\x1b$BB@O:\x1b(B=\x1b$B$d$^$@\x1b(B^\x1b$B$?$m$&\x1b(B",
            "Yamada^Tarou=山田^太郎=やまだ^たろう",
        ),
        (
            "ISO 2022 IR 13\\ISO 2022 IR 87",
            b"\xd4\xcf\xc0\xde^\xc0\xdb\xb3=\x1b$B;3ED\x1b(J^\x1b$BB@O:\x1b(J",
            "ﾔﾏﾀﾞ^ﾀﾛｳ=山田^太郎",
        ),
        (
            "\\ISO 2022 IR 149",
            b"Hong^Gildong=\x1b$)C\xfb\xf3^\x1b$)C\xd1\xce\xd4\xd7=\x1b$)C\xc8\xab^\x1b$)C\xb1\xe6\xb5\xbf",
            "Hong^Gildong=洪^吉洞=홍^길동",
        ),
        ("GB18030", b"Wang^XiaoDong=\xcd\xf5^\xd0\xa1\xb6\xab=", "Wang^XiaoDong=王^小东="),
        ("ISO_IR 192", "Wang^XiaoDong=王^小東=".as_bytes(), "Wang^XiaoDong=王^小東="),
        (
            "\\ISO 2022 IR 58",
            b"Zhang^XiaoDong=\x1b$)A\xd5\xc5^\x1b$)A\xd0\xa1\xb6\xab=",
            "Zhang^XiaoDong=张^小东=",
        ),
    ];
    for (terms, bytes, text) in examples {
        assert_eq!(name(terms, bytes).as_deref(), Some(text), "{terms}");
    }
}

#[test]
fn misspelt_terms_are_understood() {
    for term in ["ISO_IR 100", "ISO IR 100", "ISO-IR 100", "iso_ir100", "ISO_2022_IR_100"] {
        assert_eq!(name(term, b"Buc^J\xe9r\xf4me").as_deref(), Some("Buc^Jérôme"), "{term}");
    }
}

#[test]
fn the_first_set_returns_after_a_delimiter() {
    let text = name("ISO 2022 IR 100\\ISO 2022 IR 126", b"\xe9\x1b-F\xe1^\xe9");
    assert_eq!(text.as_deref(), Some("éα^é"));
}

#[test]
fn what_is_not_text_in_the_declared_set_is_not_guessed() {
    for (terms, bytes) in [
        ("", &b"J\xe9r\xf4me"[..]),
        ("KLINGON", b"J\xe9r\xf4me"),
        ("ISO_IR 192", b"J\xe9r\xf4me"),
        ("\\ISO 2022 IR 87", b"\x1b$B;3E"),
        ("\\ISO 2022 IR 87", b"\x1b$Z;3"),
    ] {
        assert_eq!(name(terms, bytes), None, "{terms}");
    }
    assert_eq!(name("KLINGON", b"Plain^Name").as_deref(), Some("Plain^Name"));
}

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(256))]

    /// The second bytes of these kanji and kana include `^`, `=` and the backslash.
    #[test]
    fn japanese_from_another_encoder_decodes(text in "[a-zぁ-んァ-ン山田太郎本表予充十 ^=]{0,24}") {
        let (bytes, _, lossy) = encoding_rs::ISO_2022_JP.encode(&text);
        prop_assert!(!lossy);
        prop_assert_eq!(name("\\ISO 2022 IR 87", &bytes), Some(text.clone()));
    }

    #[test]
    fn runs_of_different_sets_decode(runs in prop::collection::vec(("[а-я]{1,4}", "[α-ω]{1,4}", "[가나다라홍길동]{1,4}"), 1..4)) {
        let (mut bytes, mut text) = (Vec::new(), String::new());
        for (cyrillic, greek, hangul) in &runs {
            for (escape, encoding, run) in [
                ("\x1b-L", encoding_rs::ISO_8859_5, cyrillic),
                ("\x1b-F", encoding_rs::ISO_8859_7, greek),
                ("\x1b$)C", encoding_rs::EUC_KR, hangul),
            ] {
                bytes.extend(escape.bytes().chain(encoding.encode(run).0.iter().copied()));
                text.push_str(run);
            }
        }
        prop_assert_eq!(name("\\ISO 2022 IR 144\\ISO 2022 IR 126\\ISO 2022 IR 149", &bytes), Some(text));
    }
}

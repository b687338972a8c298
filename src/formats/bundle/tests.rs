use super::*;

/// The hash is that of "abc" (FIPS 180-2, B.1).
const MANIFEST: &str = r#"
format = 1
name = "example"
version = "1.0.0"
intended_use = "Research only."

[[stage]]
name = "epithelium"
file = "net.onnx"
sha256 = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
spacing_um = 1.0
window = 512
margin = 64
classes = ["other", "epithelium"]

[[stage]]
name = "lesion"
file = "net.onnx"
sha256 = "BA7816BF8F01CFEA414140DE5DAE2223B00361A396177A9CB410FF61F20015AD"
spacing_um = 1
window = 256
classes = ["other", "aberrant"]
within = { stage = "epithelium", class = "epithelium", above = 0.1 }

[[finding]]
name = "aberrant"
kind = "objects"
stage = "lesion"
class = "aberrant"
pixel_threshold = 0.2
min_area_um2 = 100
code = { value = "ABERRANT", scheme = "99FIMBRIA", meaning = "Aberrant epithelium" }

[[finding]]
name = "nucleus"
kind = "points"
stage = "lesion"
class = "other"
pixel_threshold = 0.4
min_distance_um = 3
code = { value = "NUCLEUS", scheme = "99FIMBRIA", meaning = "Nucleus" }

[verdict]
finding = "aberrant"
threshold = 0.30

[limits]
color = { channel = "green", min_lead = 0.06 }
min_sharpness = 0.25
max_outside_share = 0.2
min_area = { finding = 'aberrant', area_um2 = 10 }
"#;

fn load(manifest: &str) -> Result<Bundle, BundleError> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(MANIFEST_FILE), manifest).unwrap();
    fs::write(folder.path().join("net.onnx"), "abc").unwrap();
    Bundle::load(&Location::Folder(folder.path().into()))
}

#[test]
fn a_saved_bundle_keeps_its_hash() {
    let (bundle, folder) = (load(MANIFEST).unwrap(), tempfile::tempdir().unwrap());
    bundle.save(folder.path()).unwrap();
    let copy = Bundle::load(&Location::Folder(folder.path().into())).unwrap();
    assert_eq!(copy.sha256(), Sha256::of(MANIFEST.as_bytes()));
}

#[test]
fn a_manifest_as_windows_saves_it_loads() {
    let bundle = load(&format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n"))).unwrap();
    assert_eq!(bundle.manifest().threshold_of("aberrant"), Some(0.3));
}

#[test]
fn a_faulty_bundle_is_refused_with_its_cause() {
    let faults = [
        ("format = 1", "format = 2\nnew_key = 1", "format 2"),
        ("margin = 64", "margn = 64", "margn"),
        ("margin = 64", "margin = 256", "margin of 256"),
        ("margin = 64", "overlap = 50", "overlap is 50"),
        ("spacing_um = 1.0", "spacing_um = 0.001", "spacing_um is 0.001"),
        ("spacing_um = 1.0", "spacing_um = nan", "spacing_um is NaN"),
        ("\"ba78", "\"ca78", "but bundle.toml says ca78"),
        ("sha256 = \"ba", "# \"", "add sha256 = \"ba7816bf"),
        ("net.onnx", "absent.onnx", "absent.onnx is missing"),
        ("net.onnx", "../net.onnx", "not inside"),
        ("{ stage = \"epithelium\"", "{ stage = \"lesion\"", "earlier stage"),
        ("above = 0.1", "above = 1.0", "within.above is 1"),
        ("class = \"aberrant\"", "class = \"stic\"", "no class \"stic\""),
        ("name = \"aberrant\"", "name = \"../a\"", "only letters"),
        ("name = \"lesion\"", "name = \"epithelium\"", "more than one stage"),
        ("pixel_threshold = 0.2", "", "need a pixel_threshold"),
        ("pixel_threshold = 0.2", "pixel_threshold = 20", "pixel_threshold is 20"),
        ("threshold = 0.30", "threshold = 30", "is 30"),
        ("finding = \"aberrant\"", "finding = \"stic\"", "no finding \"stic\""),
        ("finding = \"aberrant\"", "finding = \"nucleus\"", "not of kind \"objects\""),
        ("min_distance_um = 3", "", "points need a min_distance_um"),
        ("min_distance_um = 3", "min_area_um2 = 3", "not min_area_um2"),
        ("min_distance_um = 3", "min_distance_um = 0", "min_distance_um is 0"),
        ("min_distance_um = 3", "min_distance_um = 300", "min_distance_um is 300"),
        ("min_distance_um = 3", "min_distance_um = nan", "min_distance_um is NaN"),
        ("pixel_threshold = 0.4", "", "points need a pixel_threshold"),
        ("min_area_um2 = 100", "min_distance_um = 3", "only points take"),
        ("'aberrant'", "'nucleus'", "have no area"),
        ("format = 1", "format = 1\ntissue = ['fat']", "tissue: there is no finding \"fat\""),
        ("format = 1", "format = 1\ntissue = ['aberrant']", "not of kind \"area\""),
        ("[verdict]", "[verdikt]", "verdikt"),
        ("\"green\"", "\"pink\"", "pink"),
        ("min_sharpness = 0.25", "min_sharpness = nan", "min_sharpness is NaN"),
        ("share = 0.2", "share = 20", "max_outside_share is 20"),
        ("'aberrant'", "'glands'", "min_area: there is no finding \"glands\""),
    ];
    for (right, wrong, cause) in faults {
        let refusal =
            load(&MANIFEST.replacen(right, wrong, 1)).err().map(|error| error.to_string());
        assert!(refusal.as_ref().is_some_and(|text| text.contains(cause)), "{wrong}: {refusal:?}");
    }
}

#[test]
fn two_findings_of_points_cannot_share_a_class() {
    let start = MANIFEST.find("[[finding]]\nname = \"nucleus\"").unwrap();
    let twin = MANIFEST[start..MANIFEST.find("[verdict]").unwrap()].replace("nucleus", "twin");
    let refusal = load(&format!("{MANIFEST}{twin}")).err().unwrap().to_string();
    assert!(refusal.contains("\"nucleus\" and \"twin\" are points of one class"), "{refusal}");
}

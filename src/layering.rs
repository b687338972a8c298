//! Holds the source to the table in docs/architecture.md.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use walkdir::WalkDir;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// Each module's row, from the top.
fn rows() -> BTreeMap<String, usize> {
    let text = fs::read_to_string(Path::new(ROOT).join("docs/architecture.md")).unwrap();
    let table = text.lines().skip_while(|line| !line.starts_with("| `src/` |")).skip(2);
    let cells = table.map_while(|line| line.strip_prefix('|')?.split('|').next());
    let named = cells.enumerate().flat_map(|(row, cell)| {
        cell.split(',').map(move |name| (name.trim().trim_matches('`').to_owned(), row))
    });
    named.collect()
}

/// The first name after each `crate::`. It is empty where a brace follows, which would hide modules.
fn names_used(source: &str) -> impl Iterator<Item = &str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split("crate::").skip(1));
    paths.filter_map(|path| path.split(|it: char| !it.is_alphanumeric() && it != '_').next())
}

#[test]
fn a_module_uses_only_the_rows_below_its_own() {
    let (rows, src) = (rows(), Path::new(ROOT).join("src"));
    let (mut unseen, mut faults) = (rows.clone(), Vec::new());
    for entry in WalkDir::new(&src).sort_by_file_name() {
        let entry = entry.unwrap();
        let file = entry.path().strip_prefix(&src).unwrap();
        let top = file.iter().next().map(Path::new).and_then(Path::file_stem).unwrap_or_default();
        let module = top.to_str().unwrap();
        if file.extension().is_none_or(|it| it != "rs")
            || ["lib", "main", "layering"].contains(&module)
        {
            continue;
        }
        let own = rows.get(module).unwrap_or_else(|| panic!("the table lacks `{module}`"));
        unseen.remove(module);
        for used in names_used(&fs::read_to_string(entry.path()).unwrap()) {
            if ![module, "seeded"].contains(&used) && rows.get(used).is_none_or(|row| row <= own) {
                faults.push(format!("{} uses crate::{used}", file.display()));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(unseen.is_empty(), "the table names modules that are gone: {unseen:?}");
}

//! Imports run one way, as the table in `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

fn sources(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Each top-level module's code, without comments.
fn modules() -> BTreeMap<String, String> {
    let mut modules = BTreeMap::new();
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src")).unwrap() {
        let path = entry.unwrap().path();
        let text: String = sources(&path).iter().map(|file| std::fs::read_to_string(file).unwrap()).collect();
        let code = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n");
        modules.insert(path.file_stem().unwrap().to_str().unwrap().to_owned(), code);
    }
    modules.retain(|name, _| !["lib", "main"].contains(&name.as_str()));
    modules
}

#[test]
fn each_module_imports_just_what_the_table_says_and_only_from_rows_above() {
    let (mut modules, mut above) = (modules(), BTreeSet::new());
    for row in include_str!("../../../docs/architecture.md").lines().filter(|line| line.starts_with("| `")) {
        let cells: Vec<&str> = row.split('|').collect();
        let Some(code) = modules.remove(cells[1].trim().trim_matches('`')) else { continue };
        let name = cells[1].trim().trim_matches('`');
        let after = code.split("crate::").skip(1);
        let paths = after.flat_map(|rest| match rest.strip_prefix('{') {
            Some(group) => group.split('}').next().unwrap().split(',').collect(),
            None => vec![rest],
        });
        let first = paths.map(|path| path.trim().split(|c: char| !c.is_ascii_lowercase()).next().unwrap());
        let used: BTreeSet<&str> = first.filter(|&used| used != name).collect();
        let listed: BTreeSet<&str> = cells[3].split('`').skip(1).step_by(2).collect();
        assert!(used.is_subset(&above), "{name} imports {used:?}, not all of which are above it");
        assert!(used == listed || cells[3].contains("any above"), "{name} imports {used:?}");
        above.insert(name);
    }
    assert_eq!(modules.into_keys().collect::<Vec<_>>(), [""; 0], "not in the table");
}

#[test]
fn the_pure_modules_touch_no_clock_file_process_or_runtime() {
    let modules = modules();
    for name in ["model", "sched", "mirror"] {
        for word in ["tokio", "::now()", "std::fs", "std::process", "std::net", "getrandom", "rustix"] {
            assert!(!modules[name].contains(word), "{name} uses {word}");
        }
    }
}

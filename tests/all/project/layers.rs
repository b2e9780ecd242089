//! Imports run one way, as the table in `docs/architecture.md` says.

use std::collections::{BTreeMap, BTreeSet};

use syn::visit::{self, Visit};
use syn::{Item, ItemMod, ItemUse, UseTree};

use super::source::{SourceFile, files, has_attribute};

/// Each top-level module's code, without comments.
fn modules() -> BTreeMap<String, String> {
    let mut modules = BTreeMap::<String, String>::new();
    for file in files() {
        let code = file.text.lines().filter(|line| !line.trim_start().starts_with("//"));
        modules.entry(file.module[0].clone()).or_default().extend(code.flat_map(|line| [line, "\n"]));
    }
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
    for name in ["model", "sched", "core", "mirror"] {
        for word in ["tokio", "::now()", "std::fs", "std::process", "std::net", "getrandom", "rustix"] {
            assert!(!modules[name].contains(word), "{name} uses {word}");
        }
    }
}

type Path = Vec<String>;

/// The paths that a file mentions outside its tests, as they are written.
#[derive(Default)]
struct Mentions(Vec<Path>);

impl Mentions {
    fn add_tree(&mut self, prefix: &[String], tree: &UseTree) {
        let below = |name: &dyn ToString| [prefix, &[name.to_string()]].concat();
        match tree {
            UseTree::Path(path) => self.add_tree(&below(&path.ident), &path.tree),
            UseTree::Name(name) => self.0.push(below(&name.ident)),
            UseTree::Rename(renamed) => self.0.push(below(&renamed.ident)),
            UseTree::Glob(_) => self.0.push(below(&"*")),
            UseTree::Group(group) => group.items.iter().for_each(|item| self.add_tree(prefix, item)),
        }
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_use(&mut self, item: &ItemUse) {
        self.add_tree(&[], &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.0.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_item_mod(&mut self, item: &ItemMod) {
        if !has_attribute(&item.attrs, "cfg", &["test"]) {
            visit::visit_item_mod(self, item);
        }
    }
}

/// The paths that a file mentions, each from the crate's root.
fn mentions(file: &SourceFile) -> Vec<Path> {
    let mut found = Mentions::default();
    found.visit_file(&file.syntax());
    let from_root = |written: Path| {
        let mut path = file.module.clone();
        for segment in written {
            match segment.as_str() {
                "crate" => path.clear(),
                "super" => drop(path.pop()),
                "self" => {}
                _ => path.push(segment),
            }
        }
        path
    };
    found.0.into_iter().map(from_root).collect()
}

fn defined_names(file: &SourceFile) -> Vec<String> {
    let name = |item: Item| match item {
        Item::Struct(item) => Some(item.ident),
        Item::Enum(item) => Some(item.ident),
        Item::Type(item) => Some(item.ident),
        Item::Trait(item) => Some(item.ident),
        Item::Const(item) => Some(item.ident),
        Item::Fn(item) => Some(item.sig.ident),
        _ => None,
    };
    file.syntax().items.into_iter().filter_map(name).map(|name| name.to_string()).collect()
}

/// The children of `parent` that reach themselves through their siblings, with the siblings that they import.
fn circles(parent: &SourceFile, files: &[SourceFile]) -> BTreeMap<String, BTreeSet<String>> {
    let depth = parent.module.len();
    let below: Vec<_> =
        files.iter().filter(|file| file.module.len() > depth && file.module.starts_with(&parent.module)).collect();
    // A child is reached by its own name, and by the names that the parent imports from it.
    let mut owners: BTreeMap<String, &String> = BTreeMap::new();
    for path in mentions(parent) {
        let child = below.iter().find(|child| path.len() > depth + 1 && child.module[..] == path[..=depth]);
        if let (Some(child), Some(name)) = (child, path.last()) {
            let names = if name == "*" { defined_names(child) } else { vec![name.clone()] };
            owners.extend(names.into_iter().map(|name| (name, &child.module[depth])));
        }
    }
    owners.retain(|name, _| !defined_names(parent).contains(name));
    owners.extend(below.iter().map(|file| (file.module[depth].clone(), &file.module[depth])));
    let mut imports: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for file in &below {
        let (child, paths) = (&file.module[depth], mentions(file));
        let used = paths.iter().filter_map(|path| owners.get(path.strip_prefix(&parent.module[..])?.first()?));
        imports.entry(child.clone()).or_default().extend(used.filter(|&&used| used != child).map(|&used| used.clone()));
    }
    // What imports nothing, or is imported by nothing, is on no circle.
    loop {
        let before = imports.clone();
        imports.retain(|child, used| {
            used.retain(|sibling| before.contains_key(sibling));
            !used.is_empty() && before.values().any(|others| others.contains(child))
        });
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn sibling_files_import_each_other_in_no_circle() {
    let mut files = files();
    files.retain(|file| !file.module.iter().any(|part| part == "tests"));
    let mut found: Vec<_> = files.iter().map(|parent| (&parent.module, circles(parent, &files))).collect();
    found.retain(|(_, circles)| !circles.is_empty());
    assert_eq!(found, []);
}

#[test]
fn a_circle_is_found_through_a_submodule_and_a_name_that_the_parent_exports() {
    let files = [
        ("m", "pub use a::*;"),
        ("m/a", "pub struct A; fn f() { super::b::g() }"),
        ("m/b", "use super::c;"),
        ("m/b/inner", "use crate::m::{A, c::C};"),
        ("m/c", "#[cfg(test)] mod tests { use crate::m::a; }"),
    ];
    let files = files.map(|(path, text)| SourceFile {
        path: path.into(),
        module: path.split('/').map(Into::into).collect(),
        text: text.into(),
    });
    assert_eq!(circles(&files[0], &files).into_keys().collect::<Vec<_>>(), ["a", "b"]);
}

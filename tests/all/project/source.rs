//! The project's own source, parsed.

use std::path::{Path, PathBuf};

use syn::{Attribute, Meta};

pub struct SourceFile {
    pub path: PathBuf,
    /// Such as `["cli", "launch"]`.
    pub module: Vec<String>,
    pub text: String,
}

impl SourceFile {
    pub fn syntax(&self) -> syn::File {
        syn::parse_file(&self.text).unwrap_or_else(|error| panic!("{}: {error}", self.path.display()))
    }
}

fn paths(path: &Path) -> Vec<PathBuf> {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| paths(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.into()],
    }
}

/// Every Rust file of the library, but for its root.
pub fn files() -> Vec<SourceFile> {
    let root = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src"));
    let mut files = Vec::new();
    for path in paths(root).into_iter().filter(|path| path.extension().is_some_and(|end| end == "rs")) {
        let relative = path.strip_prefix(root).unwrap().with_extension("");
        let module: Vec<String> =
            relative.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod").collect();
        if module != ["lib"] && module != ["main"] {
            files.push(SourceFile { text: std::fs::read_to_string(&path).unwrap(), path, module });
        }
    }
    files
}

/// Whether an attribute `#[name(...)]` has one of these words in its brackets, outside any string.
pub fn has_attribute(attributes: &[Attribute], name: &str, words: &[&str]) -> bool {
    attributes.iter().any(|attribute| match &attribute.meta {
        Meta::List(list) if list.path.is_ident(name) => {
            list.tokens.clone().into_iter().any(|token| words.contains(&token.to_string().as_str()))
        }
        _ => false,
    })
}

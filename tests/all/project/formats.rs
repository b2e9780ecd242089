//! No stored or transmitted name depends on a Rust name.

use std::fmt::Debug;

use gpudeck::api::{RequestState, SourceKind};
use gpudeck::mirror::alerts::AlertKind;
use gpudeck::model::{ExecutorState, Promise, Role, Stream, TaskState};
use serde::Serialize;
use syn::visit::Visit;
use syn::{Attribute, Fields, ItemEnum, ItemStruct};

use super::source::{files, has_attribute};

/// The modules whose serialised types are stored or sent.
const FORMATS: [&[&str]; 6] = [&["api"], &["link"], &["record"], &["model"], &["mirror"], &["config", "sources"]];

/// Collects the serialised fields and variants that serde would name after their Rust names.
#[derive(Default)]
struct Unnamed(Vec<String>);

fn is_serialised(attributes: &[Attribute]) -> bool {
    has_attribute(attributes, "derive", &["Serialize", "Deserialize"])
        && !has_attribute(attributes, "serde", &["transparent"])
}

impl Unnamed {
    fn check_fields(&mut self, owner: &str, fields: &Fields) {
        for field in fields.iter().filter(|field| !has_attribute(&field.attrs, "serde", &["rename", "skip", "flatten"]))
        {
            self.0.extend(field.ident.as_ref().map(|name| format!("{owner}.{name}")));
        }
    }
}

impl Visit<'_> for Unnamed {
    fn visit_item_struct(&mut self, item: &ItemStruct) {
        if is_serialised(&item.attrs) {
            self.check_fields(&item.ident.to_string(), &item.fields);
        }
    }

    fn visit_item_enum(&mut self, item: &ItemEnum) {
        let untagged = has_attribute(&item.attrs, "serde", &["untagged"]);
        for variant in &item.variants {
            if is_serialised(&item.attrs) && !has_attribute(&variant.attrs, "serde", &["skip"]) {
                let name = format!("{}::{}", item.ident, variant.ident);
                self.check_fields(&name, &variant.fields);
                if !untagged && !has_attribute(&variant.attrs, "serde", &["rename", "untagged"]) {
                    self.0.push(name);
                }
            }
        }
    }
}

fn unnamed(file: &syn::File) -> Vec<String> {
    let mut found = Unnamed::default();
    found.visit_file(file);
    found.0
}

#[test]
fn every_serialised_field_and_variant_has_an_explicit_name() {
    let files = files();
    for format in FORMATS {
        let format: Vec<String> = format.iter().map(ToString::to_string).collect();
        let parts: Vec<_> = files.iter().filter(|file| file.module.starts_with(&format)).collect();
        assert!(!parts.is_empty(), "there is no module {format:?}");
        for file in parts {
            assert_eq!(unnamed(&file.syntax()), [""; 0], "add #[serde(rename = ...)] in {}", file.path.display());
        }
    }
}

#[test]
fn a_missing_name_is_found() {
    let code = r#"
        #[derive(Serialize)] struct A { #[serde(rename = "b")] b: u8, #[serde(default)] c: u8 }
        #[derive(serde::Deserialize)] #[serde(rename_all = "lowercase")] enum D { E, #[serde(rename = "f")] F { g: u8 } }
        struct H { i: u8 }"#;
    assert_eq!(unnamed(&syn::parse_file(code).unwrap()), ["A.c", "D::E", "D::F.g"]);
}

/// These words come from the Rust names, and are in log files' names, CSV and metrics.
#[test]
fn a_variants_word_is_its_name_in_json() {
    fn check<T: Copy + Debug + Serialize + Into<&'static str>>(variants: &[T]) {
        for &variant in variants {
            assert_eq!(serde_json::json!(variant), variant.into(), "{variant:?}");
        }
    }
    check(TaskState::ALL);
    check(ExecutorState::ALL);
    check(Promise::ALL);
    check(Stream::ALL);
    check(Role::ALL);
    check(AlertKind::ALL);
    check(&[RequestState::Pending, RequestState::Starting]);
    check(&[SourceKind::Core, SourceKind::Spark, SourceKind::SparkEventLog]);
}

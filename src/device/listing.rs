//! Spark's two JSON forms for addresses: what a discovery script prints, and a resources file.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;

use crate::model::check::{Component, Problem};
use crate::model::{Address, Resources};

/// One resource, as a discovery script prints it.
#[derive(Debug, Serialize)]
pub struct Listing {
    pub name: String,
    pub addresses: Vec<Address>,
}

impl Listing {
    pub(super) fn read(json: &str) -> Result<Self, String> {
        let object = parse(json)?;
        Ok(Self { name: field(&object, "name")?, addresses: addresses(&object)? })
    }
}

fn parse(json: &str) -> Result<Value, String> {
    if json.starts_with('\u{feff}') {
        return Err("it starts with a byte order mark".into());
    }
    serde_json::from_str(json).map_err(|error| error.to_string())
}

/// Spark takes a number for its text.
fn text(value: &Value) -> Option<String> {
    value.as_str().map(String::from).or_else(|| value.as_number().map(ToString::to_string))
}

fn field(object: &Value, name: &str) -> Result<String, String> {
    text(&object[name]).ok_or_else(|| format!("{name:?} is missing or is not text"))
}

fn addresses(object: &Value) -> Result<Vec<Address>, String> {
    match &object["addresses"] {
        Value::Null => Ok(Vec::new()),
        Value::Array(items) => items
            .iter()
            .map(|item| text(item).map(Address).ok_or("an address is neither text nor a number".into()))
            .collect(),
        _ => Err("\"addresses\" is not a list".into()),
    }
}

/// The addresses that the text of a resources file gives to `component`.
pub fn allocated(json: &str, path: &Path, component: Component) -> Result<Resources, Problem> {
    let read = || {
        let Value::Array(entries) = parse(json)? else { return Err("it is not a list".to_owned()) };
        let mut resources = Resources::new();
        for entry in &entries {
            let (owner, name) = (field(&entry["id"], "componentName")?, field(&entry["id"], "resourceName")?);
            let addresses = addresses(entry)?;
            if owner == format!("spark.{component}") && resources.insert(name.clone(), addresses).is_some() {
                return Err(format!("it lists the {component}'s {name} twice"));
            }
        }
        Ok(resources)
    };
    read().map_err(|why| {
        let form =
            format!(r#"[{{"id":{{"componentName":"spark.{component}","resourceName":"gpu"}},"addresses":["0"]}}]"#);
        Problem::new(
            "resources-file-bad-json",
            format!("{}: {why}; a resources file is JSON like {form}", path.display()),
        )
    })
}

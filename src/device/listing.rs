//! Spark's two JSON forms for addresses: what a discovery script prints, and a resources file.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::check::{Component, Problem};
use crate::model::{Address, Resources};

/// One resource, as a discovery script prints it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub name: String,
    #[serde(default, deserialize_with = "addresses")]
    pub addresses: Vec<Address>,
}

#[derive(Deserialize)]
struct Allocation {
    id: Id,
    #[serde(default, deserialize_with = "addresses")]
    addresses: Vec<Address>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Id {
    component_name: String,
    resource_name: String,
}

/// Spark takes a number for its text, and `null` for no addresses.
fn addresses<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<Address>, D::Error> {
    let address = |item| match item {
        Value::String(text) => Ok(Address(text)),
        Value::Number(number) => Ok(Address(number.to_string())),
        other => Err(serde::de::Error::custom(format!("{other} is not an address"))),
    };
    Option::<Vec<Value>>::deserialize(from)?.into_iter().flatten().map(address).collect()
}

/// The addresses that the text of a resources file gives to `component`.
pub fn allocated(text: &str, path: &Path, component: Component) -> Result<Resources, Problem> {
    let bad = |why: String| Problem::new("resources-file-bad-json", format!("{}: {why}", path.display()));
    let form = format!(r#"[{{"id":{{"componentName":"spark.{component}","resourceName":"gpu"}},"addresses":["0"]}}]"#);
    let all: Vec<Allocation> =
        serde_json::from_str(text).map_err(|error| bad(format!("{error}; a resources file is JSON like {form}")))?;
    let mut resources = Resources::new();
    for Allocation { id, addresses } in all {
        if id.component_name == format!("spark.{component}")
            && resources.insert(id.resource_name.clone(), addresses).is_some()
        {
            return Err(bad(format!("it lists the {component}'s {} twice; merge the two entries", id.resource_name)));
        }
    }
    Ok(resources)
}

//! Spark's two JSON forms for addresses: what a discovery script prints, and a resources file.

use std::path::Path;

use serde::de::{DeserializeOwned, Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;

use crate::model::check::{Component, Problem};
use crate::model::{Address, Resources};

/// One resource, as a discovery script prints it.
#[derive(Debug, Serialize)]
pub struct Listing {
    pub name: String,
    pub addresses: Vec<Address>,
}

/// Either form: some addresses, and the fields that say what they are.
#[derive(Deserialize)]
#[serde(expecting = "an object with \"addresses\"")]
struct Listed<T> {
    #[serde(default, deserialize_with = "addresses")]
    addresses: Vec<Address>,
    #[serde(flatten)]
    of: T,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Allocated {
    id: Id,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "an object with \"componentName\" and \"resourceName\"")]
struct Id {
    component_name: String,
    resource_name: String,
    /// Without this, serde would take a list for the object.
    #[serde(flatten)]
    _others: IgnoredAny,
}

/// Spark takes a number for its text, and `null` for no addresses.
fn addresses<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Address>, D::Error> {
    let address = |item| match item {
        Value::String(text) => Ok(Address(text)),
        Value::Number(number) => Ok(Address(number.to_string())),
        _ => Err(D::Error::custom("an address is neither text nor a number")),
    };
    Option::<Vec<Value>>::deserialize(from)?.into_iter().flatten().map(address).collect()
}

fn parse<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    if json.starts_with('\u{feff}') {
        return Err("it starts with a byte order mark".into());
    }
    serde_json::from_str(json).map_err(|error| error.to_string())
}

impl Listing {
    pub(super) fn read(json: &str) -> Result<Self, String> {
        parse(json).map(|Listed { addresses, of: Named { name } }| Self { name, addresses })
    }
}

/// The addresses that the text of a resources file gives to `component`.
pub fn allocated(json: &str, path: &Path, component: Component) -> Result<Resources, Problem> {
    let owner = format!("spark.{component}");
    let read = || {
        let mut resources = Resources::new();
        for Listed { addresses, of: Allocated { id } } in parse::<Option<Vec<_>>>(json)?.into_iter().flatten() {
            if id.component_name == owner && resources.insert(id.resource_name.clone(), addresses).is_some() {
                return Err(format!("it lists the {component}'s {} twice", id.resource_name));
            }
        }
        Ok(resources)
    };
    read().map_err(|why| {
        let form = format!(r#"[{{"id":{{"componentName":"{owner}","resourceName":"gpu"}},"addresses":["0"]}}]"#);
        Problem::new(
            "resources-file-bad-json",
            format!("{}: {why}; a resources file is JSON like {form}", path.display()),
        )
    })
}

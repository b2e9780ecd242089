//! The JSON snapshot and its schema.

use std::borrow::Cow;
use std::io::{self, Write};

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde_json::ser::{CompactFormatter, Formatter, Serializer};

use crate::api::Snapshot;
use crate::mirror::alerts::Alert;
use crate::model::text::printable;

/// What `gpudeck snapshot --format json` prints. A field that the source can't know is null.
#[derive(Serialize, JsonSchema)]
#[schemars(title = "gpudeck snapshot")]
struct Document<'a> {
    #[serde(flatten)]
    snapshot: &'a Snapshot,
    /// Most serious first. They cover the whole source, whatever the limit and the filters.
    alerts: &'a [Alert],
}

/// One object on one line.
pub fn json(snapshot: &Snapshot, alerts: &[Alert]) -> io::Result<Vec<u8>> {
    json_line(&Document { snapshot, alerts })
}

pub fn json_line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut line, Plain))?;
    line.push(b'\n');
    Ok(line)
}

pub fn schema() -> schemars::Schema {
    SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<Document>()
}

/// Writes `1` for `1.0`, and escapes the characters that JSON allows but a terminal would act on.
struct Plain;

impl Formatter for Plain {
    fn write_f64<W: ?Sized + Write>(&mut self, to: &mut W, number: f64) -> io::Result<()> {
        write!(to, "{}", number + 0.0)
    }

    fn write_string_fragment<W: ?Sized + Write>(&mut self, to: &mut W, text: &str) -> io::Result<()> {
        let is_plain = |text: &str| matches!(printable(text), Cow::Borrowed(_));
        if text.bytes().all(|byte| byte < 0x7f) {
            return CompactFormatter.write_string_fragment(to, text);
        }
        text.chars().try_for_each(|c| match is_plain(c.encode_utf8(&mut [0; 4])) {
            true => write!(to, "{c}"),
            false => c.encode_utf16(&mut [0; 2]).iter().try_for_each(|unit| write!(to, "\\u{unit:04x}")),
        })
    }
}

//! The sample file, and the reference in the manual, both written from the table of keys.

use super::Key;
use crate::model::GPU;

/// A `config.toml` that has every key, commented out.
pub fn sample() -> String {
    let entry = |key: &Key| {
        let name = key.name.replace("NAME", if key.is_per_user() { "ada" } else { GPU }).replace('*', "name");
        let bare = key.example.parse::<f64>().is_ok() || key.example.parse::<bool>().is_ok();
        let value = if bare { key.example.into() } else { toml::Value::from(key.example).to_string() };
        let default = if key.default.is_some() { " This is the default." } else { "" };
        format!("\n# {}{default}\n#{name} = {value}\n", key.about)
    };
    let head = "# Settings for gpudeck. Remove the # before a key to set it, then run `gpudeck check`.\n\
                # Any resource's name may stand where these keys have `gpu`.\n";
    Key::all().map(entry).fold(head.into(), |text: String, entry| text + &entry)
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::config::sources::Written;
    use crate::config::{Home, Sources, Values};
    use crate::model::check::Findings;

    /// Compares a file with what `update` makes of it. With `GPUDECK_BLESS` set, it writes that instead.
    fn keep_true(name: &str, update: impl Fn(&str) -> String) {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(name);
        let text = std::fs::read_to_string(&path).unwrap_or_default();
        if std::env::var_os("GPUDECK_BLESS").is_some() {
            std::fs::write(path, update(&text)).unwrap();
        } else {
            assert!(text == update(&text), "{name} is stale; run `GPUDECK_BLESS=1 cargo test --lib config::reference`");
        }
    }

    #[test]
    fn the_sample_file_is_the_table() {
        keep_true("docs/config.sample.toml", |_| sample());
    }

    #[test]
    fn the_manual_lists_the_table() {
        const HEAD: &str = "| key | default | meaning |\n| --- | --- | --- |\n";
        let row = |key: &Key| {
            let default = key.default.map(|default| format!("`{default}` ")).unwrap_or_default();
            format!("| `{}` | {default}| {} |\n", key.name, key.about)
        };
        keep_true("docs/settings.md", |text| {
            format!("{}{HEAD}{}", text.split_once(HEAD).unwrap().0, Key::all().map(row).collect::<String>())
        });
    }

    #[test]
    fn every_line_of_the_sample_sets_its_key() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("config.toml"), sample().replace("\n# ", "\n## ").replace("\n#", "\n"))
            .unwrap();
        let mut findings = Findings::default();
        let entries = Sources::default().entries(&Home::at(folder.path()), &mut findings);
        let values = Values::new(&entries, &mut findings);
        assert_eq!(findings.problems, []);
        assert_eq!(values.given().count(), Key::all().count());
    }

    #[test]
    fn defaults_are_in_the_one_spelling_so_that_giving_one_is_no_conflict() {
        for (key, default) in Key::all().filter_map(|key| Some((key, key.default?))) {
            assert_eq!(
                key.kind.normalise(&Written::Text(default.into()), None),
                Ok(Some(default.into())),
                "{}",
                key.name
            );
        }
    }
}

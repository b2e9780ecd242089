//! An application's Spark properties. Values that look like secrets are dropped as they are read.

use std::collections::BTreeMap;

use crate::api::{DynamicView, SettingView};

const HIDDEN: &str = "(hidden)";

/// Looked for in keys and in values, in lower case and with `.`, `-` and `_` taken out.
const SECRET_WORDS: [&str; 14] = [
    "secret",
    "password",
    "passwd",
    "passphrase",
    "pwd=",
    "token",
    "credential",
    "accesskey",
    "accountkey",
    "apikey",
    "privatekey",
    "encryptionkey",
    "authorization",
    "sig=",
];

#[derive(Default)]
pub struct Settings(BTreeMap<String, String>);

fn looks_secret(key: &str, value: &str) -> bool {
    let key = key.to_lowercase();
    let letters = format!("{key} {value}").to_lowercase().replace(['.', '-', '_'], "");
    let has_login =
        |url: &str| url.split('/').next().and_then(|it| it.rsplit_once('@')).is_some_and(|it| it.0.contains(':'));
    SECRET_WORDS.iter().any(|word| letters.contains(word))
        || key.split(['.', '-', '_']).any(|part| matches!(part, "key" | "pass" | "pwd" | "sas" | "auth"))
        // Environment variables: `spark.executorEnv.X`, `spark.yarn.appMasterEnv.X` and the like.
        || key.contains("env.")
        || value.split("://").skip(1).any(has_login)
}

impl FromIterator<(String, String)> for Settings {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(pairs: I) -> Self {
        let screened = pairs.into_iter().map(|(key, value)| {
            let value = if looks_secret(&key, &value) { HIDDEN.into() } else { value };
            (key, value)
        });
        Self(screened.collect())
    }
}

impl Settings {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim())
    }

    /// Whether the driver is known to keep no addresses. Spark never says which it does keep.
    pub fn driver_keeps_nothing(&self) -> bool {
        !self.0.is_empty() && !self.0.keys().any(|key| key.starts_with("spark.driver.resource"))
    }

    pub fn dynamic_allocation(&self) -> Option<DynamicView> {
        let get = |name: &str| self.get(&format!("spark.dynamicAllocation.{name}"));
        let number = |name| get(name)?.parse().ok();
        (get("enabled")?.eq_ignore_ascii_case("true"))
            .then(|| DynamicView { min: number("minExecutors").unwrap_or(0), max: number("maxExecutors") })
    }

    pub fn manager(&self) -> Option<String> {
        let name = match self.get("spark.master")?.split([':', '[']).next()? {
            "spark" => "standalone",
            "k8s" => "kubernetes",
            name => name,
        };
        (name != HIDDEN).then(|| name.into())
    }

    pub fn views(&self) -> Vec<SettingView> {
        (self.0.iter())
            .map(|(key, value)| SettingView { key: key.clone(), value: value.clone(), origin: "Spark".into() })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_by_key_or_by_value() {
        for (key, value, is_secret) in [
            ("spark.hadoop.fs.s3a.access.key", "x", true),
            ("spark.hadoop.fs.azure.account.key.store.dfs.core.windows.net", "x", true),
            ("spark.ssl.keyStorePassword", "x", true),
            ("spark.executorEnv.WANDB", "x", true),
            ("spark.driver.extraJavaOptions", "-Dx=1 -DAPI_KEY=x", true),
            ("spark.db", "jdbc:postgresql://ada:x@db/sales", true),
            ("spark.db", "jdbc:sqlserver://db;PWD=x", true),
            ("spark.eventLog.dir", "abfss://logs@store.dfs.core.windows.net/a:b", false),
            ("spark.master", "spark://head:7077", false),
            ("spark.task.resource.gpu.amount", "0.5", false),
        ] {
            let settings: Settings = [(key.into(), value.into())].into_iter().collect();
            assert_eq!(settings.get(key), Some(if is_secret { HIDDEN } else { value }), "{key}");
        }
    }
}

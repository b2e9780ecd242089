//! The check as Spark makes it: addresses come from a resources file or a script, and from nowhere else.

use std::path::Path;
use std::time::Duration;

use super::{Checked, listing, script};
use crate::config::{self, SparkPart, SparkSettings};
use crate::model::Resources;
use crate::model::check::{self, Component, Findings, Fit, Problem};

/// Spark would wait for ever.
const TIMEOUT: Duration = Duration::from_secs(20);

pub fn check_strictly(
    settings: &SparkSettings,
    component: Component,
    file: Option<&Path>,
    findings: &mut Findings,
) -> Checked {
    let part = |of: Component, findings: &mut Findings| {
        let part = settings.part(of, findings);
        SparkPart { file: file.filter(|_| of == component).map(Path::to_path_buf).or(part.file.clone()), ..part }
    };
    if component == Component::Worker {
        let worker = part(component, findings);
        return Checked { addresses: addresses(component, &worker, findings), ..Checked::default() };
    }
    // No executor starts unless the driver does, and the driver checks the executor's and the task's amounts.
    let driver = part(Component::Driver, findings);
    let kept = addresses(Component::Driver, &driver, findings);
    let executor = part(Component::Executor, findings);
    let profile = settings.profile(&executor, findings);
    let bounds = profile.bounds.iter().map(|(name, &slots)| (name.as_str(), slots)).collect();
    let fit = findings.fit_within(bounds, &profile.task, &profile.executor);
    if component == Component::Driver {
        return Checked { addresses: kept, ..Checked::default() };
    }
    let mut found = addresses(component, &executor, findings);
    for (name, list) in &mut found {
        if let Some(&amount) = executor.amounts.get(name).filter(|&&amount| list.len() > amount as usize) {
            findings.warn(format!(
                "{} {name} addresses were found for an amount of {amount}; Spark would hand out them all, and gpudeck takes the first {amount}",
                list.len()
            ));
            list.truncate(amount as usize);
        }
    }
    // With nothing to bound the tasks, Spark counts one slot and names no resource.
    let fit = fit.or(Some(Fit { slots: 1, limit: String::new() }));
    Checked { addresses: found, fit, sizes: Some((profile.executor, profile.task)) }
}

fn addresses(component: Component, part: &SparkPart, findings: &mut Findings) -> Resources {
    let Some(mut found) = findings.keep(part.file.as_ref().map_or(Ok(Resources::new()), |path| file(path, component)))
    else {
        return Resources::new();
    };
    let verify = |name: &str, list: &[_], source: String, findings: &mut Findings| {
        findings.keep(check::distinct(list, &source));
        findings.supply(component, name, part.amounts.get(name).copied().unwrap_or(0), list, &source);
    };
    for (path, (name, list)) in part.file.iter().cycle().zip(&found) {
        verify(name, list, path.display().to_string(), findings);
    }
    for (name, amount) in &part.amounts {
        let key = format!("spark.{component}.resource.{name}.discoveryScript");
        match part.scripts.get(name).filter(|path| !path.as_os_str().is_empty()) {
            _ if found.contains_key(name) => {}
            Some(path) if path.parent() == Some(Path::new("")) => findings.refuse(
                if path.exists() { "script-not-executable" } else { "script-missing" },
                format!("Spark wants {0} ({key}) here, but runs the one on PATH; write ./{0} or a full path", path.display()),
            ),
            Some(path) => {
                if let Some(list) = findings.keep(script::discover(path, name, &key, TIMEOUT)) {
                    verify(name, &list, format!("the script {}", path.display()), findings);
                    found.insert(name.clone(), list);
                }
            }
            None => findings.refuse(
                "script-not-configured",
                format!("spark.{component}.resource.{name}.amount is {amount}, but nothing lists the addresses; set {key} or give a resources file"),
            ),
        }
    }
    found
}

/// Spark knows nothing of byte order marks.
fn file(path: &Path, component: Component) -> Result<Resources, Problem> {
    let unread = |error| Problem::new("resources-file-missing", format!("cannot read {}: {error}", path.display()));
    listing::allocated(&String::from_utf8_lossy(&config::read_bytes(path).map_err(unread)?), path, component)
}

//! What `gpudeck check` answers: the checks that a core and an executor make, seen from one component.

use std::path::Path;

use super::{find, survey};
use crate::config::{Config, ManagerKind};
use crate::model::check::{Component, Findings, Fit};
use crate::model::{Needs, Resources, Shape};

#[derive(Debug, Default)]
pub struct Checked {
    /// What the component would have.
    pub addresses: Resources,
    /// For an executor: its size, and the default task's.
    pub sizes: Option<(Shape, Needs)>,
    pub fit: Option<Fit>,
}

/// `file` is a resources file for `component`.
pub fn check(mut config: Config, component: Component, file: Option<&Path>, findings: &mut Findings) -> Checked {
    if let Some(path) = file {
        let part = match component {
            Component::Executor => {
                let (found, task, fit) = find::examine(&config, None, file, findings);
                return executor(found.resources, found.shape, task, fit);
            }
            Component::Driver => &mut config.resources.driver,
            Component::Worker => &mut config.resources.worker,
        };
        part.file = Some(path.into());
        part.addresses.clear();
    }
    if component == Component::Worker {
        // Under a cluster manager this is a question about the host that it is asked on.
        config.manager = ManagerKind::Local;
    }
    let survey = survey::examine(&config, findings);
    if let Some(why) = survey.no_gpus.filter(|_| component != Component::Driver && findings.problems.is_empty()) {
        findings.warn(why);
    }
    match component {
        Component::Executor => executor(survey.worker, survey.executor, survey.task, survey.fit),
        Component::Driver => Checked { addresses: survey.driver, ..Checked::default() },
        Component::Worker => Checked { addresses: survey.worker, ..Checked::default() },
    }
}

/// The first executor to be cut from what is `offered`.
fn executor(mut offered: Resources, shape: Shape, task: Needs, fit: Option<Fit>) -> Checked {
    offered.retain(|name, list| {
        list.truncate(shape.count(name) as usize);
        !list.is_empty()
    });
    Checked { addresses: offered, sizes: Some((shape, task)), fit }
}

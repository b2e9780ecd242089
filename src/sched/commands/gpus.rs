//! Taking a GPU out of use, and putting it back.

use crate::model::text::plural;
use crate::model::{Address, GPU, Resources};
use crate::record::{DisabledGpu, ExecutorOrigin};
use crate::sched::cluster::Cluster;
use crate::sched::reason::Refusal;
use crate::sched::settings::Settings;

/// `None` for the core's own host, whose name may change.
fn other_host<'a>(host: Option<&'a str>, settings: &Settings) -> Option<&'a str> {
    host.filter(|&host| host != settings.host)
}

pub fn disable(
    host: Option<&str>,
    address: &Address,
    reason: Option<&str>,
    cluster: &mut Cluster,
    settings: &Settings,
) -> Result<String, Refusal> {
    let (host, name) = (other_host(host, settings), host.unwrap_or(&settings.host));
    if reason.is_some_and(|reason| reason.len() > crate::api::limits::NAME) {
        return Err(Refusal::Invalid(format!("a reason has at most {} bytes", crate::api::limits::NAME)));
    }
    let has_it = |resources: &Resources| resources.get(GPU).is_some_and(|gpus| gpus.contains(address));
    let on_host = cluster.iter().filter(|executor| executor.record().host == name);
    let owners: Vec<_> = on_host.filter(|executor| has_it(&executor.record().resources)).collect();
    let is_offered = host.is_none() && settings.launched_by == ExecutorOrigin::Local && has_it(&settings.worker);
    if owners.is_empty() && !is_offered {
        return Err(Refusal::NoSuchGpu(name.into(), address.clone()));
    }
    let tasks = owners.iter().flat_map(|executor| executor.tasks().values());
    let running = tasks.filter(|task| has_it(&task.assignment.run.addresses)).count();
    let disabled = DisabledGpu { host: host.map(Into::into), address: address.clone(), reason: reason.map(Into::into) };
    let mut all = without(host, address, cluster);
    all.push(disabled);
    cluster.set_disabled_gpus(all, settings);
    let rest =
        if running > 0 { format!("; it is free after its {}", plural(running, "running task")) } else { String::new() };
    Ok(format!("GPU {address} on {name} gets no new tasks{rest}"))
}

fn without(host: Option<&str>, address: &Address, cluster: &Cluster) -> Vec<DisabledGpu> {
    cluster
        .disabled_gpus()
        .iter()
        .filter(|gpu| (gpu.host.as_deref(), &gpu.address) != (host, address))
        .cloned()
        .collect()
}

pub fn enable(
    host: Option<&str>,
    address: &Address,
    cluster: &mut Cluster,
    settings: &Settings,
) -> Result<String, Refusal> {
    let (rest, name) = (without(other_host(host, settings), address, cluster), host.unwrap_or(&settings.host));
    if rest.len() == cluster.disabled_gpus().len() {
        return Err(Refusal::NotDisabled(name.into(), address.clone()));
    }
    cluster.set_disabled_gpus(rest, settings);
    Ok(format!("GPU {address} on {name} takes tasks again"))
}

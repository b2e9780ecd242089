//! Starting a core: the lock, the store, the resource check, the manager and the listeners.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use tokio::sync::watch;
use tokio::task::JoinHandle;

use super::accounts;
use super::api::{Api, router};
use super::clock::Clock;
use super::driver::{Driver, FLAGS, Handle, Setup};
use super::feed::Feeds;
use super::gate::Gate;
use super::listeners::{Server, Tcp};
use super::manager_thread::ManagerThread;
use super::queries::Queries;
use super::settings::{FINGERPRINT, fingerprint, scheduler_settings};
use super::socket::{self, OpenFile};
use super::tokens::token_file;
use crate::api::OsText;
use crate::config::{Config, Home, ManagerKind, Sources, sharing};
use crate::core::{self, Core};
use crate::device::{self, Survey, Telemetry};
use crate::manager::local::Local;
use crate::manager::{Context, Manager, cluster};
use crate::model::{Error, GPU, Role, Severity};
use crate::process;
use crate::record::{ExecutorOrigin, Phase, Saved};
use crate::sched::{Event, Scheduler};
use crate::store::{self, History, Store};

/// Placement waits this long for the first telemetry.
const FIRST_READING: Duration = Duration::from_secs(2);

pub struct Started {
    pub handle: Handle,
    pub warnings: Vec<String>,
    /// Ends when the core does.
    pub running: JoinHandle<Result<(), Error>>,
}

/// `None` if another core has this home.
pub async fn start(home: Home, mut sources: Sources) -> Result<Option<Started>, Error> {
    umask(Mode::RWXG | Mode::RWXO);
    home.private("logs")?;
    let spool_folder = home.private("results")?;
    let manager_folder = home.private("manager")?;
    let unusable = |error: std::io::Error| Error::refused(format!("cannot use {}: {error}", home.state.display()));
    let Some(lock) = crate::config::HomeLock::acquire(&home)? else { return Ok(None) };
    // A thousand executors need more than the usual soft limit. Failing that, the limit stays.
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit { current: files.maximum.map(|most| most.min(1 << 16)).max(files.current), ..files },
    );

    let (mut store, mut saved, recovery) = Store::open(&home.state)?;
    let store_file = OpenFile::at(&home.state.join(store::FILE)).map_err(unusable)?;
    if let Some(Some(earlier)) = store.note::<Option<Sources>>(FLAGS)?.filter(|_| sources == Sources::default()) {
        sources = earlier;
    }
    let config = Config::load(&sources, &home)?;
    sharing::prepare_home(&sources, &home)?;
    let (owner, is_shared) = (accounts::own_name().await, config.sharing.is_some());
    let survey = device::survey(&config)?;
    let is_reconfigured = has_new_settings(&store, &config, &survey, &saved)?;
    if is_shared {
        process::protect_from_oom_killer();
    }
    let prefix = prefix(&home, &mut store)?;
    let (tcp, url) = listen(&home, &config, &survey, &mut store).await?.unzip();

    let (handle, messages) = Handle::new();
    let context = Context {
        prefix: prefix.clone(),
        url: url.clone().unwrap_or_default(),
        token_file: token_file(&home, Role::Executor),
        binary: std::env::current_exe().map_err(Error::failed)?,
        folder: manager_folder,
    };
    let (settings, state) = (config.clone(), home.state.clone());
    let open = move || match settings.manager {
        ManagerKind::Local => Ok(Box::new(Local::new(context, state, settings.kill_grace)) as Box<dyn Manager>),
        _ => cluster::open(&settings, context),
    };
    let manager = ManagerThread::start(open)?;
    store.set_note(FINGERPRINT, &fingerprint(&config, &survey))?;
    let sources = absolute(sources);
    store.set_note(FLAGS, &sources)?;

    let clock = Clock::start();
    clock.take_over(&mut store, &mut saved)?;

    let listener = socket::bind(&home, is_shared).map_err(unusable)?;
    let warnings: Vec<String> = survey.warnings.iter().chain(&recovery).cloned().collect();
    let setup = Arc::new(Setup {
        config: Arc::new(config).into(),
        sources,
        survey: survey.clone(),
        home,
        url,
        clock,
        store_file,
        notices: recovery.into_iter().collect(),
    });
    let version = watch::Sender::new(0);
    let queries = Queries { handle: handle.clone(), history: History::new(&setup.home.state).into(), owner, is_shared };
    let api = Arc::new(Api { feeds: Feeds::new(queries.clone(), version.subscribe()), queries, setup: setup.clone() });
    let gate = Gate::new(setup.config().sharing.clone());
    let server = Server { router: router(&api), gate, handle: handle.clone(), setup: setup.clone() };
    let local = server.clone();
    let serve = move |listener| local.clone().serve_socket(listener);
    tokio::spawn(socket::keep_serving(listener, setup.home.clone(), is_shared, setup.store_file.clone(), serve));
    if let Some(tcp) = tcp {
        tokio::spawn(tcp.serve(server));
    }
    let config = &setup.config();
    let telemetry = sample(&survey, config, &prefix, &handle);
    let scheduler = Scheduler::restore(
        scheduler_settings(config, &survey, manager.lifetime),
        saved,
        is_reconfigured,
        setup.clock.now(),
    );
    let settings = core::Settings {
        prefix,
        spool_folder,
        visibility: survey.visibility,
        manager_pace: manager.pace,
        retention_age: config.retention_age,
        retention_tasks: config.retention_tasks,
    };
    let mut driver =
        Driver::new(Core::new(settings, scheduler, store), setup.clone(), handle.clone(), manager, version);
    driver.core().handle(Event::Note(Severity::Info, format!("the core started on {}", survey.host)));
    warnings.iter().for_each(|warning| driver.warn(warning.clone()));
    if driver.core().storage().has_backlog() {
        // The failure becomes a notice, in time for whoever started the core.
        let _ = driver.core().write();
    }
    let running = tokio::spawn(async move {
        let _held = (lock, telemetry);
        driver.run(messages).await
    });
    Ok(Some(Started { handle, warnings, running }))
}

/// The flags of the core that runs in `home`, or that last did and was not stopped.
pub fn flags(home: &Home) -> Sources {
    History::new(&home.state).note::<Option<Sources>>(FLAGS).ok().flatten().flatten().unwrap_or_default()
}

/// What the names of this store's executors start with. A copy of a store gets its own, or its core
/// would take the original's executors for strays and end them.
fn prefix(home: &Home, store: &mut Store) -> Result<String, Error> {
    let file = |folder: &Path| folder.join(store::FILE).metadata().ok().map(|file| (file.dev(), file.ino()));
    let original = store.note::<OsText>("folder")?.and_then(|folder| file(folder.0.as_ref()));
    let prefix = match store.note("prefix")?.filter(|_| original.is_none() || original == file(&home.state)) {
        Some(prefix) => prefix,
        None => format!("gpudeck-{:08x}", getrandom::u32().map_err(Error::failed)?),
    };
    store.set_note("prefix", &prefix)?;
    store.set_note("folder", &OsText(home.state.clone().into()))?;
    Ok(prefix)
}

fn absolute(sources: Sources) -> Sources {
    let whole = |path: Option<std::path::PathBuf>| path.map(|path| std::path::absolute(&path).unwrap_or(path));
    Sources { config: whole(sources.config), properties_file: whole(sources.properties_file), ..sources }
}

fn has_new_settings(store: &Store, config: &Config, survey: &Survey, saved: &Saved) -> Result<bool, Error> {
    let (before, now): (BTreeMap<String, String>, _) =
        (store.note(FINGERPRINT)?.unwrap_or_default(), fingerprint(config, survey));
    let managed = saved.executors.iter().any(|record| {
        record.launched_by != ExecutorOrigin::Manual && ![Phase::Wanted, Phase::Gone].contains(&record.phase)
    });
    match before.get("manager").filter(|&manager| managed && Some(manager) != now.get("manager")) {
        Some(manager) => Err(Error::refused(format!(
            "the last core left executors with {manager}; start with `--conf manager={manager}` and run `gpudeck core stop` first"
        ))),
        None => Ok(!before.is_empty() && before != now),
    }
}

/// The TCP listener and its URL, if one is asked for or the manager needs it.
async fn listen(
    home: &Home,
    config: &Config,
    survey: &Survey,
    store: &mut Store,
) -> Result<Option<(Tcp, String)>, Error> {
    let for_manager = (config.manager != ManagerKind::Local).then_some("0.0.0.0:0");
    let Some(address) = config.listen.as_deref().or(for_manager) else { return Ok(None) };
    let (interface, port) = address.rsplit_once(':').unwrap_or((address, "0"));
    let named = Some(interface).filter(|interface| !["0.0.0.0", "[::]"].contains(interface));
    let host = config.advertise.as_deref().or(named).unwrap_or(&survey.host);
    let names = || vec![host.trim_matches(['[', ']']).into(), survey.host.clone()];
    // Executors that outlived the last core look for this one on the same port.
    let earlier = store.note::<u16>("port")?.filter(|_| port == "0");
    let tcp = match earlier {
        Some(port) => Tcp::bind(home, &format!("{interface}:{port}"), names()).await.ok(),
        None => None,
    };
    let tcp = match tcp {
        Some(tcp) => tcp,
        None => Tcp::bind(home, address, names()).await?,
    };
    store.set_note("port", &tcp.address.port())?;
    let url = format!("https://{host}:{}", tcp.address.port());
    Ok(Some((tcp, url)))
}

fn sample(survey: &Survey, config: &Config, prefix: &str, handle: &Handle) -> Telemetry {
    let gpus = [&survey.worker, &survey.driver].into_iter().filter_map(|all| all.get(GPU)).flatten().cloned().collect();
    let (prefix, reporter, late) = (prefix.to_owned(), handle.clone(), handle.clone());
    tokio::spawn(async move {
        tokio::time::sleep(FIRST_READING).await;
        late.post(|driver| driver.core().handle(Event::NoReadings));
    });
    let owner = move |pid: u32| process::task_of(pid, &prefix);
    Telemetry::start(gpus, &survey.visibility, config, owner, move |all| {
        reporter.post(|driver| driver.core().handle(Event::Readings(None, all)))
    })
}

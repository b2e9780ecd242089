//! `manager=slurm`, on the Slurm of `.ci/rigs/with-slurm`.

use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use super::scenario::{self, Cluster, Site, files, kill, list, rig, running, shell, text};
use crate::harness::{BINARY, Deck, Ran, eventually, row};
use crate::resources::machine::{Machine, cards};

struct Slurm {
    /// Holds an `sbatch` that runs the real one, then keeps its answer back while `hold` exists.
    folder: PathBuf,
}

impl Cluster for Slurm {
    const ROOM: usize = 4;
    const FULL: &str = "Slurm: ";
    const PROMISE: &str = "acknowledged";
    const INHERITS: bool = true;

    fn prepare(deck: &Deck) -> (Self, String) {
        rig("SLURM_CONF");
        let (folder, real) = (deck.dir().display(), shell("command -v sbatch"));
        let script = format!(
            "#!/bin/sh\n{real} \"$@\" || exit\ncd {folder}\nwhile [ -e hold ]; do touch held; sleep 0.1; done\n"
        );
        std::fs::set_permissions(deck.write("sbatch", script), PermissionsExt::from_mode(0o755)).unwrap();
        (Self { folder: deck.dir().into() }, "manager = 'slurm'\nslurm.pollInterval = '300ms'".into())
    }

    fn equip(&self, core: &mut Command) {
        // A user's own defaults for these tools must not hide the core's jobs from it.
        core.env("PATH", format!("{}:{}", self.folder.display(), rig("PATH"))).env("SQUEUE_PARTITION", "other");
    }

    fn alive(&self) -> usize {
        shell("squeue -h").lines().count()
    }

    fn asked(&self) -> usize {
        shell("squeue -h --states=all -o %i").lines().map(|id| id.parse().unwrap()).max().unwrap_or(0)
    }

    fn records(&self) -> String {
        shell("scontrol show jobs; cat \"$CLUSTER_STATE\"/ctld/hash.*/job.*/*")
    }

    fn traces(&self, deck: &Deck) -> Vec<String> {
        files(deck, "gpudeck-*.out").iter().map(|path| path.display().to_string()).collect()
    }

    fn evict(&self, executor: &Value) -> &'static str {
        shell(&text(&executor["origin"]).replace("job", "scancel"));
        "CANCELLED"
    }

    fn interrupt(&self, deck: &Deck, ask: impl FnOnce(), meanwhile: impl FnOnce()) {
        let hold = deck.write("hold", "");
        ask();
        eventually("a job submitted", || deck.dir().join("held").exists().then_some(()));
        meanwhile();
        std::fs::remove_file(hold).unwrap();
    }
}

scenario::on!(Slurm);

#[test]
#[ignore = "needs a cluster"]
fn a_task_has_its_jobs_variables_and_not_those_of_the_job_that_it_was_submitted_from() {
    let site = Site::<Slurm>::started("executor.instances = 1");
    let script = "echo job $SLURM_JOB_ID/$TMPDIR/$SLURM_ARRAY_TASK_ID$CUDA_MPS_PIPE_DIRECTORY/$SLURM_NAMED/$KEPT";
    let mut command = site.deck.command(["run", "--env", "SLURM_NAMED=named", "--", "sh", "-c", script]);
    let stale = ["SLURM_JOB_ID", "TMPDIR", "SLURM_ARRAY_TASK_ID", "CUDA_MPS_PIPE_DIRECTORY", "KEPT"];
    let printed = Ran::from(command.envs(stale.map(|name| (name, site.deck.dir()))).output().unwrap()).ok();
    let job = shell("squeue -h -o %i");
    assert_eq!(printed, format!("job {job}//tmp//named/{}", site.deck.dir().display()));
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn an_executor_in_an_exclusive_partition_uses_the_whole_node() {
    let site = Site::<Slurm>::started("slurm.partition = 'exclusive'\ndynamicAllocation.enabled = true");
    site.deck.sh("submit -- true").ok();
    site.deck.sh("wait 1").ok();
    site.deck.submit("--array 1-4", "sleep 600");
    let snapshot = site.deck.until("four tasks running", |snapshot| snapshot["counts"]["running"] == 4);
    assert_eq!((running(&snapshot).len(), site.asked()), (1, 1));
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn executors_with_shards_of_one_card_run_tasks_beside_other_peoples() {
    let machine = Machine::new("", &format!("{}0.processes {} 1024\n", cards(4), std::process::id()));
    let exports: String = machine.variables().map(|(name, value)| format!("export {name}='{value}'\n")).concat();
    machine.script("gpudeck", &format!("#!/bin/sh\n{exports}exec {BINARY} \"$@\"\n"));
    let site = Site::<Slurm>::started(&format!(
        "slurm.arguments = '--gres=shard:1 --nodelist=node1'\nexecutor.instances = 2\nslurm.binary = '{}/gpudeck'",
        machine.deck.dir().display()
    ));
    scenario::both_executors_run_a_task_on_the_one_card(&site);
}

#[test]
#[ignore = "needs a cluster"]
fn a_task_that_exits_0_at_the_time_limit_runs_again() {
    let site = Site::<Slurm>::started("executor.instances = 1");
    site.deck.submit("", "trap 'exit 0' TERM; echo >>starts; [ $GPUDECK_ATTEMPT != 1 ] || { sleep 600 & wait; }");
    eventually("the task's first start", || (site.starts() == 1).then_some(()));
    // Slurm looks at time limits every 30 s.
    shell("scontrol update job $(squeue -h -o %i) EndTime=now+1");
    site.shows("TIMEOUT");
    assert_eq!((&site.deck.reaches("1.0", "succeeded")["attempts"], site.starts()), (&2.into(), 2));
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn many_jobs_are_cancelled_in_few_calls_and_each_call_names_the_cluster() {
    let site = Site::<Slurm>::new("slurm.cluster = 'test'\nexecutor.instances = 12");
    // Slurm looks a cluster's name up in its accounting database, which the rig lacks. A job's own `squeue` has none.
    for tool in ["sbatch", "squeue", "scancel"] {
        let (real, log) = (shell(&format!("command -v {tool}")), site.deck.dir().join("calls"));
        let script = format!(
            "#!/bin/sh\n[ -n \"$SLURM_JOB_ID\" ] || {{ echo {tool} $1 >>{}; shift; }}\nexec {real} \"$@\"\n",
            log.display()
        );
        std::fs::set_permissions(site.deck.write(tool, script), PermissionsExt::from_mode(0o755)).unwrap();
    }
    site.start();
    site.settled(4, 8);
    site.deck.sh("executor target 4").ok();
    site.settled(4, 0);
    let calls = site.deck.read("calls");
    assert!(calls.lines().all(|call| call.ends_with(" --clusters=test")), "{calls}");
    assert_eq!(calls.matches("sbatch").count(), 12);
    // Eight jobs take two calls, and more if a poll that was under way still shows them.
    assert!((2..=4).contains(&calls.matches("scancel").count()), "{calls}");
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn the_one_setting_is_enough() {
    let site = Site::<Slurm>::new("");
    site.deck.write("home/config.toml", "manager = 'slurm'");
    site.start();
    assert_eq!(site.deck.sh("run -- sh -c 'echo $CUDA_VISIBLE_DEVICES'").ok(), "0");
    assert_eq!(row(&site.deck.snapshot(), "executors", "1").get("expires_at"), Some(&Value::Null));
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn settings_reach_the_job_and_a_task_goes_only_where_there_is_time_for_it() {
    let settings = "slurm.timeLimit = '30m'\nslurm.account = 'lab'\nslurm.arguments = \"--comment='a b'\"\n\
                    executor.cores = 3\nexecutor.memory = '2g'\ndynamicAllocation.enabled = true";
    let site = Site::<Slurm>::started(settings);
    site.deck.sh("submit --time-limit 60m -- true").fails(2, "30m");
    assert_eq!(site.asked(), 0);
    assert!(site.begin_task()["expires_at"].is_string());
    assert_eq!(shell("squeue -h -o '%l %a %k %C %m'"), "30:00 lab a b 3 2G");
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn a_partitions_own_time_limit_stops_the_requests_for_a_longer_task() {
    let site = Site::<Slurm>::started("slurm.partition = 'short'\ndynamicAllocation.executorIdleTimeout = '1s'");
    site.deck.sh("submit --time-limit 60m -- true").ok();
    site.deck.until("no executor, and the limit as the reason", |snapshot| {
        snapshot["target"] == 0 && text(&row(snapshot, "tasks", "1.0")["reason"]).contains("executors live 30m")
    });
    site.settled(0, 0);
    site.deck.sh("submit --time-limit 60m -- true").fails(2, "30m");
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn a_refusal_shows_in_slurms_words() {
    let site = Site::<Slurm>::started("slurm.partition = 'nowhere'\nexecutor.instances = 2");
    site.shows("invalid partition specified: nowhere");
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn an_executor_that_cannot_start_shows_its_output_and_leaves_no_files() {
    let site = Site::<Slurm>::started("slurm.binary = '/nowhere/gpudeck'\nexecutor.instances = 2");
    site.shows("/nowhere/gpudeck: not found");
    site.deck.sh("executor target 0").ok();
    site.settled(0, 0);
    eventually("the output removed", || site.cluster.traces(&site.deck).is_empty().then_some(()));
}

#[test]
#[ignore = "needs a cluster"]
fn a_crash_of_the_controller_disturbs_no_task() {
    let site = Site::<Slurm>::started("executor.instances = 5");
    site.settled(4, 1);
    let executor = site.begin_task();
    // Slurm saves its state every few seconds. The jobs must be in it, or it would kill them.
    eventually("the jobs saved", || {
        let saved = std::fs::read(format!("{}/ctld/job_state", rig("CLUSTER_STATE"))).ok()?;
        let names = shell("squeue -h -o %j");
        names.lines().all(|name| memchr::memmem::find(&saved, name.as_bytes()).is_some()).then_some(())
    });
    kill(shell("cat /run/slurmctld.pid").parse().unwrap());
    let outage = site.shows("Unable to contact slurm controller");
    assert_eq!(row(&outage, "executors", text(&executor["id"]))["state"], "running");
    assert_eq!(list(&outage, "requests")[0]["promise"], "best-effort");
    shell("slurmctld");
    site.finish_task(1);
    site.stop();
}

//! What a task can and can't do as its user, though root started it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::lab::{Account, Lab};
use crate::harness::{Ran, eventually, gate};
use crate::remote::{Joined, status};

/// What a script prints on both streams as a task of this account's.
#[track_caller]
pub fn output(account: &Account, options: &str, script: &str) -> String {
    let job = account.submit(options, &format!("exec 2>&1; {script}; true"));
    account.sh(&format!("wait {job}")).ok();
    account.sh(&format!("logs {job}")).ok()
}

#[test]
#[ignore = "needs root"]
fn a_task_has_no_hold_on_its_supervisor_or_on_anothers_files() {
    let lab = Lab::started(2, "");
    let mut submit = lab.bob.command(&format!("submit -- sh -c 'echo $SECRET; {}'", gate("go")));
    Ran::from(submit.env("SECRET", "bobs-own").output().unwrap()).ok();
    eventually("Bob's log", || (lab.bob.sh("logs 1").ok() == "bobs-own").then_some(()));
    for script in ["kill -0 $PPID", "ls /proc/$PPID/fd", "cat /proc/$PPID/mem", "ls $GPUDECK_HOME/logs/1"] {
        let said = output(&lab.ada, "", script);
        assert!(said.contains("not permitted") || said.contains("denied"), "{script}: {said}");
    }
    assert_eq!(output(&lab.ada, "", "grep -rsl -D skip bobs-ow[n] $GPUDECK_HOME /proc/[0-9]*/environ"), "");
    assert_eq!(output(&lab.ada, "", "ls -l /proc/$$/fd | grep -c -e socket -e $GPUDECK_HOME"), "0");
    assert_eq!(output(&lab.ada, "", "[ $(cut -d' ' -f6 /proc/$$/stat) = $$ ] && echo alone > /dev/stdout"), "alone");
}

#[test]
#[ignore = "needs root"]
fn a_directory_and_a_command_are_opened_with_the_users_rights() {
    let lab = Lab::started(1, "");
    fs::copy("/bin/true", lab.bob.dir.join("private")).unwrap();
    let path = format!("PATH={}", lab.bob.dir.display());
    let closed = lab.root.dir().join("closed");
    fs::create_dir(&closed).unwrap();
    fs::set_permissions(&closed, Permissions::from_mode(0o700)).unwrap();
    lab.ada.sh(&format!("submit --env {path} private")).ok();
    lab.ada.sh(&format!("submit {}/private", lab.bob.dir.display())).ok();
    Ran::from(lab.ada.command("submit true").current_dir(&closed).output().unwrap()).ok();
    for (task, words) in [("1.0", "command not found"), ("2.0", "Permission denied"), ("3.0", "may not enter")] {
        let reason = lab.root.reaches(task, "failed")["reason"].to_string();
        assert!(reason.contains(words), "{reason}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_submission_raises_no_limit_and_gets_nothing_of_roots() {
    let lab = Lab::new("core.shared = true\nworker.resource.gpu.addresses = \"0\"");
    let mut start = Command::new("choom");
    start.args(["-n", "300", "--"]).arg(&lab.ada.binary).args(["core", "start"]).env("GPUDECK_HOME", &lab.root.home);
    Ran::from(start.env("SECRET", "roots-own").output().unwrap()).ok();
    let script = "echo $(ulimit -Hn) $(nice) $(cat /proc/self/oom_score_adj) $SECRET $HOME $PWD";
    let wanted = serde_json::json!({"nice": -5, "limits": {"nofile": {"soft": 4000, "hard": 4000}}});
    for (job, attributes) in [(1, wanted), (2, serde_json::Value::Null)] {
        let body = serde_json::json!({"submit": {"program": {"args": ["sh", "-c", script], "attributes": attributes}}});
        let mut curl = lab.ada.program("prlimit");
        curl.args(["--nofile=500", "curl", "-sS", "--fail-with-body", "-H", "content-type: application/json"]);
        curl.arg("--unix-socket").arg(lab.root.home.join("core.sock"));
        Ran::from(curl.args(["-d", &body.to_string(), "http://core/v1/commands"]).output().unwrap()).ok();
        lab.ada.sh(&format!("wait {job}")).ok();
        assert_eq!(lab.ada.sh(&format!("logs {job}")).ok(), format!("500 0 0 {0} {0}", lab.ada.dir.display()));
    }
}

#[test]
#[ignore = "needs root"]
fn a_run_inside_a_task_uses_that_tasks_gpus() {
    let lab = Lab::started(1, "");
    let inner = format!("{} run --time-limit 1m printenv GPUDECK_TASK", lab.ada.binary.display());
    assert_eq!(output(&lab.ada, "--time-limit 1m", &inner), "1.0");
}

#[test]
#[ignore = "needs root"]
fn a_remote_executor_runs_a_task_as_its_user_if_it_is_roots_and_otherwise_declines() {
    let lab = Lab::started(1, "executor.instances = 0\ncore.listen = \"127.0.0.1:0\"");
    let url = status(&lab.root)["url"].as_str().unwrap().to_owned();
    let mut bobs = lab.bob.command(&format!("--connect {url} executor start --host bobs"));
    bobs.env("GPUDECK_HOME", &lab.bob.dir).env("GPUDECK_TOKEN", lab.root.sh("core token executor").ok());
    let _bobs = Joined::spawn(&lab.root, bobs);
    assert_eq!(output(&lab.bob, "", "id -un"), lab.bob.name);
    let job = lab.carol.submit("", "id");
    lab.root.until("the reason", |all| all["tasks"].to_string().contains("not started by root"));
    let _roots = Joined::start(&lab.root, "0");
    lab.carol.sh(&format!("wait {job}")).ok();
    assert_eq!(lab.carol.sh(&format!("logs {job}")).ok(), Ran::from(lab.carol.program("id").output().unwrap()).ok());
}

#[test]
#[ignore = "needs root"]
fn a_cancel_ends_a_run_whose_supervisor_is_suspended() {
    let lab = Lab::started(1, "task.killGrace = \"100ms\"");
    let mut run = lab.ada.command("run sh -c 'kill -STOP $PPID; echo $$ > pid; exec sleep 600'").spawn().unwrap();
    let pid = lab.root.pids("ada/pid", 1)[0];
    lab.carol.sh("cancel 1").ok();
    assert_eq!(output(&lab.bob, "", "echo next"), "next");
    assert!(!crate::harness::is_alive(pid) && !run.wait().unwrap().success());
}

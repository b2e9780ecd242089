//! Every route and command, as a job's owner, a stranger, an admin and each kind of token.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::{Value, json};

use super::lab::{Account, Lab, edit_accounts};
use crate::console::pty::Pty;
use crate::harness::{Ran, eventually, row};
use crate::remote::status;

const LISTEN: &str = "core.listen = \"127.0.0.1:0\"\n";

/// Somebody who sends requests.
struct Caller {
    name: &'static str,
    curl: Box<dyn Fn() -> Command>,
    base: String,
}

impl Caller {
    fn local(name: &'static str, account: &Account, lab: &Lab) -> Self {
        let (account, socket) = (account.name.clone(), lab.root.home.join("core.sock"));
        let curl = move || {
            let mut curl = Command::new("setpriv");
            curl.args(["--reuid", &account, "--regid", &account, "--init-groups", "curl", "-q", "--unix-socket"]);
            curl.arg(&socket);
            curl
        };
        Self { name, curl: Box::new(curl), base: "http://core".into() }
    }

    fn bearer(name: &'static str, token: String, lab: &Lab) -> Self {
        let certificate = lab.root.home.join("tls/certificate.pem");
        let curl = move || {
            let mut curl = Command::new("curl");
            curl.args(["-H", &format!("Authorization: Bearer {token}"), "--cacert"]).arg(&certificate);
            curl
        };
        Self { name, curl: Box::new(curl), base: status(&lab.root)["url"].as_str().unwrap().into() }
    }

    /// The status, and the headers with the body. A watch is read until it has given a snapshot.
    fn ask(&self, path: &str, body: Option<&Value>) -> (u16, String) {
        use std::io::BufRead;
        let mut curl = (self.curl)();
        curl.args(["-siN", "--noproxy", "*", &format!("{}{path}", self.base)]);
        curl.args(body.iter().flat_map(|body| ["--json".into(), body.to_string()]));
        let mut curl = curl.stdout(std::process::Stdio::piped()).spawn().unwrap();
        let mut text = String::new();
        for line in std::io::BufReader::new(curl.stdout.take().unwrap()).lines().map(Result::unwrap) {
            text += &format!("{line}\n");
            if line.starts_with("{\"snapshot\"") || line.starts_with("HTTP/1.1 101") {
                break;
            }
        }
        curl.kill().and_then(|()| curl.wait()).unwrap();
        (
            text.split(' ').nth(1).unwrap_or_else(|| panic!("{} got no answer at {path}", self.name)).parse().unwrap(),
            text,
        )
    }
}

/// The jobs are Ada's.
fn callers(lab: &Lab) -> Vec<Caller> {
    let token = |name, words: &str| Caller::bearer(name, lab.root.sh(&format!("core token {words}")).ok(), lab);
    let stored = |file: &str| std::fs::read_to_string(lab.root.home.join(file)).unwrap().trim().to_owned();
    let bobs = lab.root.sh(&format!("core token operator --user {}", lab.bob.name)).ok();
    let callers = vec![
        Caller::local("owner", &lab.ada, lab),
        Caller::local("stranger", &lab.bob, lab),
        Caller::local("admin", &lab.carol, lab),
        token("owner-token", &format!("operator --user {}", lab.ada.name)),
        token("stranger-token", &format!("operator --user {}", lab.bob.name)),
        token("admin-token", &format!("operator --user {}", lab.carol.name)),
        token("owner-viewer", &format!("viewer --user {}", lab.ada.name)),
        token("viewer", "viewer"),
        token("executor", "executor"),
        Caller::bearer("nameless-operator", stored("tls/operator.token"), lab),
        Caller::bearer("forged", bobs.replacen(&lab.bob.uid.to_string(), &lab.ada.uid.to_string(), 1), lab),
        Caller::bearer("no-token", String::new(), lab),
    ];
    assert_eq!(callers.len(), 12);
    callers
}

const ADMINS: &str = "admin admin-token";
const OWNERS: &str = "admin admin-token owner owner-token";
const SUBMITTERS: &str = "admin admin-token owner owner-token stranger stranger-token";
const INSIDERS: &str = "admin admin-token owner owner-token owner-viewer";
const READERS: &str = "admin admin-token owner owner-token owner-viewer stranger stranger-token viewer";

fn is_among(caller: &Caller, names: &str) -> bool {
    names.split(' ').any(|name| name == caller.name)
}

/// Gives Ada a job that ran (1), one that could not start (2), and one that could not and waits for another try (3).
/// All that is private has `hush` in it.
fn private_jobs(lab: &Lab) {
    let ada = &lab.ada;
    let script = "mkdir hush-directory && cd hush-directory && echo hush-line > lines && export INHERITED=hush-inherited
        \"$0\" submit --wait --env NAMED=hush-named --each-line lines -- sh -c 'echo hush-log; echo hush-log >&2' hush-argument
        \"$0\" submit --wait -- ./hush-missing/train
        \"$0\" submit --retries 1000 -- ./hush-missing/train";
    Ran::from(ada.program("sh").args(["-c", script]).arg(&ada.binary).output().unwrap()).ok();
    lab.root.until("a failed attempt", |all| row(all, "tasks", "3.0")["attempts"].as_u64() > Some(0));
    lab.root.sh("pause").ok();
    let waiting = lab.root.reaches("3.0", "pending");
    assert!(waiting["reason"].as_str().unwrap().contains("hush-missing"), "{waiting}");
}

#[test]
#[ignore = "needs root"]
fn every_route_is_open_to_just_those_it_should_be_and_shows_a_stranger_nothing_private() {
    let lab = Lab::started(1, LISTEN);
    private_jobs(&lab);
    let (from, to) = ("from=2000-01-01T00:00:00Z", "to=2999-01-01T00:00:00Z");
    // The route, a request, who gets an answer, and whether an insider's has something private.
    let table = [
        ("/v1/status", String::new(), READERS, false),
        ("/v1/snapshot", String::new(), READERS, true),
        ("/v1/snapshot", "?state=pending".into(), READERS, true),
        ("/v1/watch", String::new(), READERS, true),
        ("/v1/details/{id}", "1".into(), READERS, true),
        ("/v1/details/{id}", "1.0".into(), READERS, true),
        ("/v1/details/{id}", "2.0".into(), READERS, true),
        ("/v1/details/{id}", "3".into(), READERS, true),
        ("/v1/details/{id}", "3.0".into(), READERS, true),
        ("/v1/log", "?task=1.0&stream=stdout&limit=99".into(), INSIDERS, true),
        ("/v1/log", "?task=1.0&stream=stderr&limit=99".into(), INSIDERS, true),
        ("/v1/log-order", "?task=1.0&from=0".into(), INSIDERS, false),
        ("/v1/logged/{job}/{stream}", "1/stdout".into(), INSIDERS, false),
        ("/v1/timeline", format!("?{from}&{to}&limit=99"), READERS, false),
        ("/v1/usage", format!("?{from}"), READERS, false),
        ("/v1/settings", String::new(), READERS, false),
        ("/v1/wait", String::new(), READERS, false),
        ("/metrics", String::new(), READERS, false),
        ("/v1/commands", String::new(), SUBMITTERS, false),
        ("/v1/briefing", String::new(), "executor", false),
        ("/v1/executor", String::new(), "executor", false),
    ];
    let api = gpudeck::server::openapi();
    let routes: BTreeSet<&str> = api["paths"].as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(routes, table.iter().map(|(route, ..)| *route).collect());
    for caller in callers(&lab) {
        for (route, rest, allowed, has_private) in &table {
            let body = match *route {
                "/v1/wait" => Some(json!({"ids": ["1", "2"], "patience_ms": 0})),
                "/v1/commands" => Some(json!({"submit": {"program": {"args": ["true"]}}})),
                _ => None,
            };
            let (code, text) = caller.ask(&format!("{}{rest}", route.split('{').next().unwrap()), body.as_ref());
            let case = format!("{} at {route} {rest}: {text}", caller.name);
            assert!(if is_among(&caller, allowed) { code < 300 } else { code == 403 }, "{case}");
            assert_eq!(text.contains("hush"), *has_private && is_among(&caller, INSIDERS), "{case}");
            assert!(!text.contains("hush-inherited") && !text.contains("hush-named"), "{case}");
        }
    }

    let search = |program: &mut Command| Ran::from(program.output().unwrap()).out;
    let files = search(Command::new("find").arg(&lab.root.home).args(["-type", "f"]));
    assert!(search(Command::new("grep").args(["-l", "hush"]).args(files.lines())).lines().count() >= 3);
    let readable = search(lab.bob.program("grep").args(["-c", ""]).args(files.lines()));
    assert!(readable.lines().all(|file| file.contains("config.toml")), "{readable}");
    assert_eq!(search(lab.bob.program("ls").arg(&lab.root.home)), "");
}

#[test]
#[ignore = "needs root"]
fn every_command_is_open_to_just_those_it_should_be() {
    let lab = Lab::started(1, LISTEN);
    lab.root.sh("pause").ok();
    lab.ada.submit("--array 0-1", "true");
    lab.ada.sh("cancel 1.1").ok();
    let table = [
        (json!({"submit": {"program": {"args": ["true"]}}}), SUBMITTERS),
        (json!({"prioritise": {"id": "1.0", "priority": 5}}), OWNERS),
        (json!({"update": {"id": "1", "changes": {"name": "renamed"}}}), OWNERS),
        (json!({"hold": {"ids": ["1"]}}), OWNERS),
        (json!({"release": {"ids": ["1"]}}), OWNERS),
        (json!({"rerun": {"id": "1"}}), "owner owner-token"),
        (json!({"retry": {"ids": ["1"]}}), OWNERS),
        (json!({"cancel": {"ids": ["1"]}}), OWNERS),
        (json!({"disable_gpu": {"address": "0"}}), ADMINS),
        (json!({"enable_gpu": {"address": "0"}}), ADMINS),
        (json!("reload"), ADMINS),
        (json!({"pause": {"paused": false}}), ADMINS),
        (json!({"request": {"count": 1, "gpus": null}}), ADMINS),
        (json!({"target": {"count": 0}}), ADMINS),
        (json!({"withdraw": {"ids": ["r2"]}}), ADMINS),
        (json!({"drain": {"ids": ["1"]}}), ADMINS),
        (json!({"kill": {"ids": ["1"], "force": true}}), ADMINS),
        (json!("leave"), ADMINS),
        (json!({"stop": {"force": true}}), ADMINS),
    ];
    let name = |command: &Value| {
        command.as_str().or(command.as_object().and_then(|one| one.keys().next()).map(|key| &**key)).unwrap().to_owned()
    };
    let variants = gpudeck::server::openapi()["components"]["schemas"]["Command"]["oneOf"].clone();
    let known = variants.as_array().unwrap().iter().map(|one| name(one.get("properties").unwrap_or(&one["const"])));
    assert_eq!(known.collect::<BTreeSet<_>>(), table.iter().map(|(command, _)| name(command)).collect());

    let callers = callers(&lab);
    let state = || {
        let all = lab.root.snapshot();
        [&all["jobs"], &all["tasks"], &all["paused"], &all["target"], &all["events"]].map(Value::clone)
    };
    let before = state();
    for (command, allowed) in &table {
        for caller in callers.iter().filter(|caller| !is_among(caller, allowed)) {
            assert_eq!(caller.ask("/v1/commands", Some(command)).0, 403, "{} sent {command}", caller.name);
        }
    }
    assert_eq!(state(), before);
    for (command, allowed) in &table {
        for caller in callers.iter().filter(|caller| is_among(caller, allowed)) {
            let core = procfs::process::Process::new(lab.root.core_pid()).unwrap();
            let (code, text) = caller.ask("/v1/commands", Some(command));
            assert!(
                [200, 400, 404].contains(&code) && !text.contains("not understood"),
                "{} sent {command}: {text}",
                caller.name
            );
            if ["leave", "stop"].contains(&&*name(command)) {
                eventually("the core's end", || (!crate::harness::is_alive(core.pid)).then_some(()));
                lab.root.sh("core start").ok();
            }
        }
    }
}

#[test]
#[ignore = "needs root"]
fn ones_own_job_beside_anothers_changes_neither_and_keys_and_waits_are_each_users_own() {
    let lab = Lab::started(1, "");
    lab.root.sh("pause").ok();
    let submit = |account: &Account, key: &str| {
        let command = json!({"submit": {"program": {"args": ["true"]}, "key": key}});
        let (_, text) = Caller::local("", account, &lab).ask("/v1/commands", Some(&command));
        serde_json::from_str::<Value>(text.lines().last().unwrap()).unwrap()["ids"][0].clone()
    };
    assert_eq!([submit(&lab.ada, "k"), submit(&lab.bob, "k"), submit(&lab.ada, "k")], ["1", "2", "1"]);
    lab.bob.sh("cancel 2 1").fails(2, &format!("job 1 is {}'s", lab.ada.name));
    lab.bob.sh("cancel 3").fails(2, "there is no job 3");
    assert_eq!(lab.root.snapshot()["counts"]["pending"], 2);
    lab.bob.sh("cancel 2").ok();
    lab.bob.sh("wait").ok();
    lab.carol.sh("wait").ok();
    lab.ada.sh("retry 2").fails(2, "only they or an admin");
    let claimed = json!({"submit": {"program": {"args": ["id"]}, "user": {"uid": 0, "name": "root"}}});
    assert_eq!(Caller::local("", &lab.bob, &lab).ask("/v1/commands", Some(&claimed)).0, 400);
}

#[test]
#[ignore = "needs root"]
fn a_token_acts_as_its_user_until_its_file_or_its_account_goes() {
    let lab = Lab::started(1, LISTEN);
    let print = format!("core token operator --user {}", lab.ada.name);
    lab.root.sh("core token operator").fails(2, "--user NAME");
    lab.root.sh("core token viewer --user no-such-account").fails(2, "there is no account");
    lab.carol.sh(&print).fails(2, "only root");
    let with = |token: &str, line: &str| {
        let mut command = lab.bob.command(&format!("--connect {} {line}", status(&lab.root)["url"]));
        Ran::from(command.current_dir("/").env("GPUDECK_TOKEN", token).output().unwrap())
    };
    let token = lab.root.sh(&print).ok();
    assert_eq!(lab.root.sh(&print).ok(), token);
    with(&token, "submit --wait -- id -un").ok();
    assert_eq!(with(&token, "logs 1").ok(), lab.ada.name);
    std::fs::remove_file(lab.root.home.join(format!("tls/operator.{}.token", lab.ada.uid))).unwrap();
    with(&token, "logs 1").fails(2, "missing or wrong");

    // A later account with Ada's uid inherits neither her token nor her jobs.
    let token = lab.root.sh(&print).ok();
    edit_accounts(&format!("usermod --login new-{0} {0}", lab.ada.name)).ok();
    lab.root.sh("core restart").ok();
    let refused = with(&token, "snapshot");
    let mut logs = Command::new(&lab.ada.binary);
    std::os::unix::process::CommandExt::uid(&mut logs, lab.ada.uid).args(["logs", "1"]).current_dir("/");
    let logs = Ran::from(logs.env("GPUDECK_HOME", &lab.root.home).output().unwrap());
    edit_accounts(&format!("usermod --login {0} new-{0}", lab.ada.name)).ok();
    refused.fails(2, "missing or wrong");
    logs.fails(2, "only they or an admin");
}

#[test]
#[ignore = "needs root"]
fn an_account_outside_the_users_may_look_but_not_submit() {
    let lab = Lab::new("");
    let settings = format!("core.shared = true\ncore.users = [\"{}\", \"@{}\"]", lab.ada.name, lab.staff.0);
    std::fs::write(lab.root.home.join("config.toml"), settings).unwrap();
    lab.root.sh("core start").ok();
    lab.ada.sh("submit --gpus 0 true").ok();
    lab.carol.sh("submit --gpus 0 true").ok();
    lab.carol.sh("pause").fails(2, "only an admin");
    lab.bob.sh("submit --gpus 0 true").fails(2, "core.users");
    lab.bob.sh("run --gpus 0 true").fails(125, "core.users");
    lab.bob.sh("snapshot").ok();
}

#[test]
#[ignore = "needs root"]
fn a_run_cannot_name_anothers_process_or_return_to_anothers_task() {
    const CALL: &str = "import json, os, socket, sys
link = socket.socket(socket.AF_UNIX)
link.connect(os.environ['GPUDECK_HOME'] + '/core.sock')
call = {'protocol': 1, 'submission': {'program': {'args': ['true']}}, 'task': None, 'input': 'Pipe',
        'pid': os.getppid(), 'keeper': os.getpid(), **json.loads(sys.argv[1])}
link.sendall(json.dumps(call).encode() + b'\\n')
print(link.makefile().readline())";
    let lab = Lab::started(1, "");
    let mut run = lab
        .ada
        .command("run -- sh -c 'echo $PPID > pid; until [ -e go ] || [ ! -e pid ]; do sleep 0.05; done; exit 7'")
        .spawn()
        .unwrap();
    let supervisor = lab.root.pids("ada/pid", 1)[0];
    let call = |account: &Account, fields: Value| {
        Ran::from(account.program("python3").args(["-c", CALL, &fields.to_string()]).output().unwrap()).ok()
    };
    for account in [&lab.bob, &lab.carol] {
        assert!(
            call(account, json!({"pid": run.id(), "keeper": supervisor})).contains("can't see this process as yours")
        );
        assert!(call(account, json!({"task": "1.0"})).contains("forbidden"));
    }
    assert!(call(&lab.bob, json!({})).contains("Queued"));

    // With no spool that a user may write, the result waits in the run's supervisor.
    lab.root.crash();
    lab.root.write("ada/go", "");
    assert_eq!(run.wait().unwrap().code(), Some(7));
    lab.root.sh("core start").ok();
    let task = lab.root.reaches("1.0", "failed");
    assert_eq!((&task["exit_code"], &task["user"]), (&json!(7), &json!(lab.ada.name)));
}

#[test]
#[ignore = "needs root"]
fn a_run_cannot_understate_its_time_or_end_a_task_that_goes_on_elsewhere() {
    // Claims that its task took no time, and prints all that the core says from then on.
    const CALL: &str = "import json, os, socket, sys, time
link = socket.socket(socket.AF_UNIX)
link.connect(os.environ['GPUDECK_HOME'] + '/core.sock')
send = lambda message: link.sendall(json.dumps(message).encode() + b'\\n')
send({'protocol': 1, 'submission': {'program': {'args': ['sh', '-c', 'sleep 2; exit 7']}}, 'task': None,
      'input': 'Pipe', 'pid': os.getppid(), 'keeper': os.getpid()})
lines = link.makefile()
next(line for line in lines if 'Granted' in line or 'Elsewhere' in line)
time.sleep(0.5)
run = {'task': sys.argv[1], 'attempt': 1, 'addresses': {}, 'started': '2027-01-01T00:00:00Z'}
send({'Ended': {'run': run, 'lasted_ms': 0, 'code': 0, 'cause': 'Exit'}})
print(next(line for line in lines if 'Over' in line))";
    let lab = Lab::started(1, LISTEN);
    let call = |task: &str| {
        Ran::from(lab.ada.program("python3").args(["-c", CALL, task]).output().unwrap()).ok();
        row(&lab.root.snapshot(), "tasks", task).clone()
    };
    let task = call("1.0");
    let time = |field: &str| task[field].as_str().unwrap().parse::<gpudeck::model::Time>().unwrap();
    assert!(task["state"] == "succeeded" && time("ended_at").0 - time("started_at").0 >= 500, "{task}");
    lab.root.sh("executor kill 1").ok();
    lab.root.until("no executor", |all| row(all, "executors", "1")["state"] == "exited");
    let _elsewhere = crate::remote::Joined::start(&lab.root, "7");
    assert_eq!(call("2.0")["exit_code"], 7);
}

#[test]
#[ignore = "needs root"]
fn the_console_shows_anothers_job_and_offers_only_what_the_viewer_may_do() {
    let lab = Lab::started(1, "");
    lab.ada.submit("--name trainer", "sleep 600 # hush");
    let stranger = Pty::spawn(&lab.bob.command(""));
    stranger.send("4").sees("trainer").sees("USER").sees("ada-gd");
    stranger.send("c").sees("cancel: that is another user's job");
    stranger.send("P").sees("only an admin may pause");
    stranger.send("n").sees("only an admin may steer");
    stranger.send("\r").sees("a task needs").loses("hush");
    for account in [&lab.ada, &lab.carol] {
        Pty::spawn(&account.command("")).send("4").sees("trainer").send("\r").sees("hush").send("c").sees("Cancel");
    }
}

#[test]
#[ignore = "needs root"]
fn parameters_outputs_hooks_and_the_webhook_are_private_too() {
    let webhook = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let lab = Lab::started(1, &format!("notify.webhook = \"http://{}/hush\"", webhook.local_addr().unwrap()));
    drop(webhook);
    lab.ada
        .sh("submit --wait --grid hush=hush-a,hush-b --output hush-{index} --on-end './hush-hook now' -- echo {hush}")
        .ok();
    lab.ada.sh("submit --wait --output /hush/missing -- true");
    lab.root.until("the hook's end", |all| all["counts"]["failed"] == 2);
    for line in ["snapshot --format json", "list --all --format json", "list 1", "why 1", "why 1.0"] {
        let [stranger, admin] = [&lab.bob, &lab.carol].map(|account| account.sh(line).ok());
        assert!(!stranger.contains("hush"), "{line}: {stranger}");
        assert!(admin.contains("hush") || line.starts_with("list --all"), "{line}: {admin}");
    }
    for line in ["why 2", "why 2.0", "why 3", "why 3.0"] {
        assert!(!lab.bob.sh(line).ok().contains("hush"), "{line}");
    }
    for line in ["settings", "core status --format json"] {
        assert_eq!(
            [&lab.bob, &lab.carol].map(|account| account.sh(line).ok().contains("notify.webhook")),
            [false, true]
        );
    }
    let guess = json!({"submit": {"program": {"args": ["true"]}, "settings": {"notify.webhook": "http://guess"}}});
    let (code, text) = Caller::local("", &lab.bob, &lab).ask("/v1/commands", Some(&guess));
    assert!(code == 403 && !text.contains("hush"), "{text}");
}

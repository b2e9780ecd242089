//! Starting a core, and who finds it.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::lab::Lab;
use crate::harness::{Deck, Ran, row};

const SHARED: &str = "core.shared = true\nworker.resource.gpu.addresses = \"0,1\"\n";

#[test]
#[ignore = "needs root"]
fn a_private_core_is_closed_to_every_other_account() {
    let lab = Lab::new("worker.resource.gpu.addresses = \"0\"");
    lab.root.sh("core start").ok();
    for account in [&lab.ada, &lab.bob, &lab.carol] {
        let id = Ran::from(account.program("id").output().unwrap()).ok();
        assert!(id.starts_with(&format!("uid={}({})", account.uid, account.name)), "{id}");
        assert_eq!(id.contains(&lab.staff.0), account.name == lab.carol.name);
        account.sh("snapshot").fails(3, "another user's");
    }
}

#[test]
fn a_shared_core_under_a_cluster_manager_is_refused_with_the_reason() {
    Deck::new("core.shared = true\nmanager = \"slurm\"").sh("check").fails(2, "no task could run as its submitter");
}

#[test]
#[ignore = "needs root"]
fn only_roots_core_start_starts_a_shared_core() {
    let lab = Lab::new(SHARED);
    let is_down = || {
        for line in ["submit true", "snapshot", "core status", "", "submit --conf core.shared=false true"] {
            lab.ada.sh(line).fails(3, "the shared core");
        }
        lab.root.sh("submit true").fails(3, "the shared core");
        lab.ada.sh("run true").fails(125, "the shared core");
        lab.carol.sh("core start").fails(2, "only root");
        lab.carol.sh("core start --foreground").fails(2, "only root");
        assert!(!lab.root.home.join("core.sock").exists() && !lab.ada.dir.join(".local").exists());
    };
    is_down();
    fs::set_permissions(lab.root.home.join("config.toml"), Permissions::from_mode(0o600)).unwrap();
    lab.root.sh("core start").ok();
    lab.ada.sh("submit --wait true").ok();
    lab.ada.sh("snapshot").ok();
    lab.ada.sh("core restart").fails(2, "only root");
    lab.root.sh("core stop").ok();
    is_down();
}

#[test]
#[ignore = "needs root"]
fn a_shared_core_uses_nothing_that_a_user_could_have_written() {
    let lab = Lab::new(SHARED);
    let (settings, planted) = (lab.root.home.join("config.toml"), lab.root.home.join("logs"));
    fs::set_permissions(&settings, Permissions::from_mode(0o666)).unwrap();
    lab.root.sh("core start").fails(2, "config.toml must be writable by root alone");
    fs::set_permissions(&settings, Permissions::from_mode(0o644)).unwrap();
    std::os::unix::fs::chown(&planted, Some(lab.ada.uid), None).unwrap();
    lab.root.sh("core start").fails(2, "logs must belong to root");
}

#[test]
#[ignore = "needs root"]
fn a_store_of_format_1_is_roots_before_and_after_its_core_becomes_shared() {
    let private = "worker.resource.gpu.addresses = \"0,1\"\nretention.age = \"36500d\"\n";
    let lab = Lab::new(private);
    let store = rusqlite::Connection::open(lab.root.home.join("gpudeck.db")).unwrap();
    store.execute_batch(include_str!("../queue/format-1.sql")).unwrap();
    drop(store);
    lab.root.sh("core start").ok();
    assert_eq!(row(&lab.root.snapshot(), "jobs", "5")["user"], "root");

    fs::write(lab.root.home.join("config.toml"), format!("core.shared = true\n{private}")).unwrap();
    lab.root.sh("core restart").ok();
    let seen: serde_json::Value = serde_json::from_str(&lab.ada.sh("snapshot --format json").ok()).unwrap();
    let jobs = seen["jobs"].as_array().unwrap();
    assert!(jobs.len() == 5 && jobs.iter().all(|job| job["user"] == "root" && job["command"].is_null()), "{seen}");
    lab.ada.sh("cancel 5").fails(2, "job 5 is root's");
    assert_ne!(lab.ada.program("cat").arg(lab.root.home.join("gpudeck.db")).output().unwrap().status.code(), Some(0));
    lab.root.sh("resume").ok();
    lab.root.sh("wait 4 5").ok();

    lab.root.sh("core stop").ok();
    fs::write(lab.root.home.join("config.toml"), private).unwrap();
    lab.root.sh("core start").fails(2, "has had a shared core");
    fs::write(lab.root.home.join("config.toml"), format!("core.shared = false\n{private}")).unwrap();
    lab.root.sh("core start").ok();
    lab.ada.sh("snapshot").fails(3, "another user's");
}

/// Runs in a mount namespace, in which the host's folders are empty or overlaid. This host need not run systemd, so a
/// script stands in for `systemctl`: it runs the unit's `ExecStart`.
#[test]
#[ignore = "needs root"]
fn one_command_installs_a_core_that_every_user_finds_with_no_settings() {
    const SCRIPT: &str = r#"
        mkdir layers bin && mount -t tmpfs none layers && mkdir layers/upper layers/work
        mount -t overlay none -o "lowerdir=/etc,upperdir=$PWD/layers/upper,workdir=$PWD/layers/work" /etc
        for folder in /run /var/lib /usr/local/bin; do mount -t tmpfs -o mode=755 none $folder; done
        mkdir -p /run/systemd/system
        printf '%s\n' '#!/bin/sh' "echo \"\$*\" >> $PWD/calls" \
            '[ $1 != start ] || setsid -f $(sed -n "s/^ExecStart=//p" /etc/systemd/system/$2) > /dev/null 2>&1' > bin/systemctl
        chmod +x bin/systemctl
        export PATH=$PWD/bin:/usr/local/bin:/usr/bin:/bin
        as_ada() { (cd ada && HOME=$PWD setpriv --reuid "$ADA" --regid "$ADA" --init-groups "$@"); }
        trap './gpudeck core stop --force || :' EXIT
        umask 077
        ./gpudeck core install
        as_ada gpudeck submit --gpus 0 --wait -- id -un
        ./gpudeck core install
        as_ada gpudeck logs 1
        gpudeck core stop
        as_ada gpudeck submit true || echo "exit $?"
        stat -c '%a %n' /etc/gpudeck/config.toml /var/lib/gpudeck /var/lib/gpudeck/gpudeck.db /run/gpudeck
        grep -v ^show calls | tr '\n' ,"#;
    let lab = Lab::new("");
    let mut shell = Command::new("/usr/bin/unshare");
    shell.args(["--mount", "/bin/bash", "-euc", SCRIPT]).current_dir(lab.root.dir()).env_clear();
    let output = shell.env("PATH", "/usr/bin:/bin").env("HOME", lab.root.dir()).env("ADA", &lab.ada.name).output();
    let calls = "daemon-reload,enable gpudeck.service,start gpudeck.service,".repeat(2);
    let modes = "600 /etc/gpudeck/config.toml\n711 /var/lib/gpudeck\n600 /var/lib/gpudeck/gpudeck.db\n755 /run/gpudeck";
    assert_eq!(Ran::from(output.unwrap()).ok(), format!("1\n{}\nexit 3\n{modes}\n{calls}", lab.ada.name));
    assert!(!lab.ada.dir.join(".local").exists());
}

//! Scripts, output files and `--on-end` have their user's rights, and parameters are private.

use std::fs;
use std::os::unix::fs::MetadataExt;

use super::lab::Lab;

#[test]
#[ignore = "needs root"]
fn a_script_its_output_and_its_on_end_command_are_the_users_own() {
    let lab = Lab::started(1, "");
    fs::write(lab.ada.dir.join("job.sh"), "#!/bin/bash\n#SBATCH -o logs/%j.out\nsrun id -u\n").unwrap();
    lab.ada.sh("submit --wait --grid rate=private --on-end 'id -u > ended' job.sh {rate}").ok();
    lab.ada.sh("wait").ok();
    let uid = lab.ada.dir.metadata().unwrap().uid();
    for file in ["logs/1.out", "ended"].map(|name| lab.ada.dir.join(name)) {
        assert_eq!((file.metadata().unwrap().uid(), fs::read_to_string(file).unwrap()), (uid, format!("{uid}\n")));
    }

    let anothers = lab.bob.dir.join("out");
    lab.ada
        .sh(&format!("submit --wait --grid rate=private --output {} echo {{rate}}", anothers.display()))
        .fails(1, "did not");
    assert!(lab.ada.sh("why 3").ok().contains("Permission denied") && !anothers.exists());

    assert!(lab.ada.sh("list 1").ok().contains("rate=private"));
    for line in ["list", "list 1", "list 1 --format json", "list 3 --format csv", "why 1", "why 3.0"] {
        assert!(!lab.bob.sh(line).ok().contains("private"), "{line}");
    }
    lab.bob.sh("submit --wait true").ok();
    let listed = lab.ada.sh(&format!("list --user {}", lab.bob.name)).ok();
    assert!(listed.starts_with("JOB  USER") && listed.lines().count() == 2, "{listed}");
}

#[test]
#[ignore = "needs root"]
fn a_user_steers_only_their_own_jobs_and_no_gpu() {
    let lab = Lab::started(1, "");
    lab.ada.sh("submit --hold --name sweep true").ok();
    lab.bob.sh("submit --hold --name sweep true").ok();
    let by_user = format!("cancel --user {}", lab.ada.name);
    for line in ["hold 1", "release 1", "update 1 --priority 1", "rerun 1", &by_user] {
        lab.bob.sh(line).fails(2, "only they");
    }
    for line in ["gpu disable 0", "gpu enable 0", "core reload"] {
        lab.bob.sh(line).fails(2, "only an admin");
    }
    assert_eq!(lab.bob.sh("cancel --name sweep").ok(), "cancelled 1 task of job 2");
    assert_eq!(lab.ada.sh("rerun 1 --wait").ok(), "3");
}

//! Where settings come from, which one wins, and what is said about a wrong one.

use serde_json::Value;

use super::machine::Machine;

/// The value of a key and its origin, without the test's folder.
#[track_caller]
fn setting(machine: &Machine, flags: &str, key: &str) -> String {
    let all: Vec<Value> = serde_json::from_str(&machine.sh(&format!("settings --format json {flags}")).ok()).unwrap();
    let found = all.iter().find(|setting| setting["key"] == key).unwrap_or_else(|| panic!("no {key} in {all:?}"));
    let both = format!("{} from {}", found["value"].as_str().unwrap(), found["origin"].as_str().unwrap());
    both.replace(&format!("{}/", machine.deck.dir().display()), "")
}

#[test]
fn later_sources_win_and_each_value_says_where_it_came_from() {
    let machine = Machine::bare("\n[task]\nkillGrace = '1m'\n");
    machine.file("spark.conf", "spark.task.killGrace 120\n");
    machine.file("other.toml", "");
    let grace = |flags| setting(&machine, flags, "task.killGrace");
    assert_eq!(grace("--config other.toml"), "10s from default");
    assert_eq!(grace(""), "1m from home/config.toml:3");
    assert_eq!(grace("--properties-file spark.conf"), "2m from spark.conf:1");
    assert_eq!(
        grace("--conf task.killGrace=1h --conf spark.task.killGrace=3MIN --properties-file spark.conf"),
        "3m from --conf"
    );
    assert!(
        machine
            .sh("settings")
            .ok()
            .lines()
            .any(|line| line.starts_with("task.killGrace ") && line.ends_with("config.toml:3"))
    );
}

#[test]
fn a_relative_path_starts_at_its_toml_file_and_otherwise_where_the_command_runs() {
    let (machine, key) = (Machine::bare("worker.resourcesFile = 'r.json'"), "worker.resourcesFile");
    assert_eq!(setting(&machine, "", key), "home/r.json from home/config.toml:1");
    assert_eq!(setting(&machine, "--conf worker.resourcesFile=./r.json", key), "r.json from --conf");
}

#[test]
fn a_real_spark_defaults_file_works_and_its_other_keys_are_left_alone() {
    let machine = Machine::bare("");
    let file = "# from C:\\users\\spark\nspark.master yarn\nspark.executor.memory 8g\nspark.driver.cores 2\n\
                spark.cores.max 64\nspark.task.maxFailures 8\nspark.executor.heartbeatInterval 10s\n\
                spark.yarn.jars hdfs:///jars/*\nspark.kubernetes.allocation.batch.size 5\n\
                spark.resources.discoveryPlugin a.B\nspark.dynamicAllocation.shuffleTracking.enabled true\n\
                spark.executor.resource.gpu.vendor nvidia.com\nother.key 1\nspark.dynamicAllocation.enabled TRUE\n";
    machine.file("spark.conf", file);
    let flags = "--properties-file spark.conf --conf spark.executor.memoryOverhead=1g";
    assert_eq!(setting(&machine, flags, "dynamicAllocation.enabled"), "true from spark.conf:14");
}

#[test]
fn a_misspelt_key_is_refused_with_the_nearest_in_every_source() {
    let machine = Machine::bare("");
    for (wrong, right) in [
        ("spark.task.resource.gpu.ammount", "task.resource.gpu.amount"),
        ("spark.executor.resources.fpga.amount", "executor.resource.fpga.amount"),
        ("spark.worker.resource.gpu.discoveryscript", "worker.resource.gpu.discoveryScript"),
        ("spark.task.resource.gpu", "task.resource.gpu.amount"),
        ("spark.dynamicAllocation.maxExecutor", "dynamicAllocation.maxExecutors"),
        ("sprak.task.cpus", "task.cpus"),
        ("SPARK.TASK.CPUS", "task.cpus"),
        ("executor.instance", "executor.instances"),
    ] {
        machine.file("spark.conf", &format!("{wrong} 1\n"));
        machine.file("other.toml", &format!("{wrong} = 1\n"));
        for flags in [&format!("--conf {wrong}=1"), "--properties-file spark.conf", "--config other.toml"] {
            machine.sh(&format!("settings {flags}")).fails(2, &format!("the nearest is {right}"));
        }
    }
    machine.sh("settings --conf task.resource.GPU.amount=1").fails(2, "the resource is named gpu, not GPU");
    machine.sh("settings --conf colour=red").fails(2, "there is no key \"colour\"");
}

#[test]
fn a_bad_value_is_refused_with_its_place_and_what_to_write() {
    for (line, words) in [
        ("executor.resource.gpu.amount = 0.5", "config.toml:1: executor.resource.gpu.amount: 0.5 is not whole"),
        ("executor.resource.gpu.amount = 'gpus / 2'", "${gpus / 2}"),
        ("worker.resource.gpu.addresses = '0,1,0'", "address 0 twice"),
        ("worker.resource.gpu.addresses = '0 1'", "write them as 0,1,2"),
        ("worker.resource.gpu.addresses = '0-3'", "write them as 0,1,2"),
        ("task.cpus = [1]", "one value, not a list"),
        ("task.cpus = 0", "more than 0"),
        ("manager = slurm", "config.toml:1: "),
        ("manager = 'mesos'", "not one of local, slurm, kubernetes, yarn"),
        ("core.listen = 7411", "not HOST:PORT"),
        ("telemetry.interval = 0", "below the shortest"),
        ("[dynamicAllocation]\nenabled = true\nminExecutors = 3\nmaxExecutors = 2", "minExecutors is 3, above"),
    ] {
        Machine::bare(line).sh("settings").fails(2, words);
    }
}

#[test]
fn a_file_as_windows_saves_it_reads_the_same() {
    let machine = Machine::bare("");
    let text = "\u{feff}task.resource.gpu.amount = 0.25\r\n\r\n# café\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16, b"task.resource.gpu.amount = 0.25\r\n# caf\xe9"] {
        machine.deck.write("file", bytes);
        for flags in ["--config file", "--properties-file file"] {
            assert_eq!(setting(&machine, flags, "task.resource.gpu.amount"), "0.25 from file:1");
        }
    }
    machine.deck.write("file", &utf16[2..]);
    machine.sh("settings --properties-file file").fails(2, "save it as UTF-8");
}

#[test]
fn a_file_that_is_missing_or_endless_is_refused() {
    let machine = Machine::bare("");
    machine.sh("settings --config none.toml").fails(2, "cannot read none.toml");
    machine.sh("settings --properties-file /dev/zero").fails(2, "limit of 4 MiB");
}

#[test]
fn the_sample_is_a_file_that_changes_nothing() {
    let machine = Machine::bare("");
    machine.file("sample.toml", &machine.sh("settings --sample").ok());
    assert_eq!(machine.sh("settings --config sample.toml").ok(), machine.sh("settings").ok());
    assert!(machine.sh("settings --all").ok().contains("core.listen  (unset)\n    Where the core listens"));
}

//! The three-way check with gpudeck's own rules.

use serde_json::json;

use super::machine::{Machine, cards};

fn allocation(component: &str, addresses: &[&str]) -> String {
    json!([{"id": {"componentName": component, "resourceName": "gpu"}, "addresses": addresses}]).to_string()
}

#[test]
fn every_problem_is_reported_at_once() {
    let config = "task.killGrace = 'soon'\nmanger = 'local'\nworker.resource.gpu.amount = 3\n\
                  executor.resource.gpu.amount = 1\ntask.resource.gpu.amount = 2\ntask.resource.fpga.amount = 1";
    let machine = Machine::new(config, &cards(2));
    let codes = [
        "key-unknown",
        "setting-invalid",
        "too-few-addresses",
        "task-exceeds-executor",
        "task-without-executor-amount",
    ];
    assert_eq!(machine.codes("check"), codes);
    machine.sh("check").fails(2, "5 problems:");
}

#[test]
fn shares_that_spark_refuses_are_fine_here() {
    let machine = Machine::new("", &cards(2));
    for (amount, slots) in [("0.6", 2), ("1/3", 6), ("2", 1)] {
        assert_eq!(machine.answer(&format!("check --conf task.resource.gpu.amount={amount}"))["slots"], slots);
    }
    assert_eq!(machine.codes("check --conf task.resource.gpu.amount=1.5"), ["amount-unparsable"]);
}

#[test]
fn cores_limit_gpu_tasks_only_once_they_are_set_and_the_waste_is_named() {
    let machine = Machine::new("task.resource.gpu.amount = 0.01", &cards(4));
    assert_eq!(machine.answer("check")["slots"], 400);
    let answer = machine.answer("check --conf worker.cores=4 --conf task.cpus=2 --conf task.resource.gpu.amount=1");
    assert_eq!((&answer["slots"], &answer["limiting_resource"]), (&json!(2), &json!("cpus")));
    let waste = "cores hold an executor to 2 tasks at once, so 2 of its 4 GPUs can't be used; raise executor.cores or lower task.cpus";
    assert_eq!(answer["warnings"], json!([waste]));
}

#[test]
fn sizes_that_leave_gpus_over_are_warned_of() {
    let machine = Machine::new("worker.cores = 8", &cards(4));
    machine.sh("check --conf executor.resource.gpu.amount=3").fails(0, "leaves 1 GPU unused");
    machine.sh("check --conf executor.resource.gpu.amount=1 --conf executor.cores=4").fails(0, "leaves 2 GPUs unused");
    machine.sh("check --conf task.resource.gpu.amount=3").fails(0, "1 of its 4 GPUs can't be used");
    machine.sh("check --conf executor.instances=2").fails(0, "has room for 1 executor");
    assert_eq!(machine.codes("check --conf executor.cores=9"), ["executor-exceeds-worker"]);
}

#[test]
fn one_file_of_arithmetic_serves_unlike_hosts() {
    let config = "worker.cores = 12\nworker.resource.gpu.amount = '${max(1, gpus - 1)}'\n\
                  executor.resource.gpu.amount = '${max(1, gpus / 2)}'\nexecutor.cores = '${cores / gpus}'\n\
                  task.resource.gpu.amount = 0.01";
    for (count, worker, executor, slots) in [(1, "0", "0", 12), (4, "0,1,2", "0", 4), (8, "0,1,2,3,4,5,6", "0,1,2", 1)]
    {
        let machine = Machine::new(config, &cards(count));
        assert_eq!(machine.gpus("check --component worker"), worker);
        assert_eq!(machine.gpus("check"), executor);
        assert_eq!(machine.answer("check")["slots"], slots);
    }
}

#[test]
fn arithmetic_that_has_no_sound_value_is_refused() {
    let machine = Machine::bare("");
    machine.sh("check --conf 'executor.cores=${cores / gpus}'").fails(2, "divides by zero where gpus is 0");
    machine.sh("check --conf 'worker.resource.gpu.amount=${gpus - 1}'").fails(2, "comes to -1");
    machine.sh("check --conf 'task.resource.gpu.amount=${1 / 2}'").fails(2, "rounds down to 0");
    machine.sh("check --conf 'task.cpus=${print(1)}'").fails(2, "has \"print\" in it");
    let cluster = machine.sh("check --conf manager=slurm --conf 'executor.resource.gpu.amount=${gpus}'");
    cluster.fails(2, "slurm is asked before any host is known");
}

#[test]
fn a_cap_bounds_the_default_executor_and_refuses_a_larger_one() {
    let machine = Machine::new("", &cards(4));
    assert_eq!(machine.gpus("check --conf spark.mesos.gpus.max=3"), "0,1,2");
    assert_eq!(
        machine.codes("check --conf resource.gpu.max=1 --conf executor.resource.gpu.amount=2"),
        ["executor-exceeds-cap"]
    );
}

#[test]
fn what_the_driver_keeps_is_not_offered_whatever_its_source() {
    let machine = Machine::new("", &cards(3));
    machine.file("driver.json", &allocation("spark.driver", &["1"]));
    machine.script("driver.sh", r#"echo '{"name":"gpu","addresses":["2","1"]}'"#);
    for (settings, driver, worker) in [
        ("driver.resource.gpu.addresses=1", "1", "0,2"),
        ("driver.resource.gpu.addresses=GPU-a1", "GPU-a1", "0,2"),
        ("driver.resourcesFile=driver.json", "1", "0,2"),
        ("driver.resource.gpu.discoveryScript=driver.sh --conf driver.resource.gpu.amount=1", "2", "0,1"),
        ("driver.resource.gpu.amount=2", "0,1", "2"),
        ("driver.resource.gpu.addresses=0 --conf worker.resource.gpu.amount=1", "0", "1"),
    ] {
        assert_eq!(machine.gpus(&format!("check --component driver --conf {settings}")), driver);
        assert_eq!(machine.gpus(&format!("check --component worker --conf {settings}")), worker);
    }
    let greedy = machine.sh("check --conf driver.resource.gpu.amount=1 --conf executor.resource.gpu.amount=3");
    greedy.fails(2, "less what the driver keeps, gives 2 (1, 2)");
}

#[test]
fn addresses_are_given_for_all_of_a_components_resources_or_for_none() {
    let machine = Machine::new("driver.resource.gpu.addresses = '0'", &cards(2));
    machine.script("fpga.sh", r#"echo '{"name":"fpga","addresses":["f0"]}'"#);
    assert_eq!(machine.codes("check --conf driver.resource.fpga.discoveryScript=fpga.sh"), ["addresses-mixed"]);
    assert_eq!(machine.codes("check --conf driver.resource.fpga.amount=1")[0], "addresses-mixed");
    assert_eq!(machine.gpus("check --conf worker.resource.fpga.discoveryScript=fpga.sh"), "1");
}

#[test]
fn a_resource_named_like_a_suffix_is_no_special_case() {
    let machine = Machine::bare("");
    for name in ["addresses_x", "addresses", "amount"] {
        machine.script("x.sh", &format!(r#"echo '{{"name":"{name}","addresses":["a","b"]}}'"#));
        let keys = format!("--conf driver.resource.{name}.discoveryScript=x.sh --conf driver.resource.{name}.amount=1");
        assert_eq!(machine.answer(&format!("check --component driver {keys}"))["addresses"], json!({name: ["a"]}));
    }
}

#[test]
fn a_resources_file_comes_before_any_other_source() {
    let machine = Machine::new("executor.resource.gpu.discoveryScript = 'missing.sh'", &cards(8));
    machine.file("r.json", &format!("\u{feff}{}\r\n", allocation("spark.executor", &["6", "7"])));
    assert_eq!(machine.gpus("CUDA_VISIBLE_DEVICES=1 check --resources-file r.json"), "6,7");
    assert_eq!(
        machine.codes("check --resources-file r.json --conf executor.resource.gpu.amount=3"),
        ["too-few-addresses"]
    );
    assert_eq!(machine.codes("check --resources-file none.json"), ["resources-file-missing"]);
}

#[test]
fn under_a_cluster_manager_an_executor_is_sized_for_one_task_and_the_cores_host_is_not_looked_at() {
    let machine = Machine::new("manager = 'slurm'\ndiscovery.timeout = '1h'\ntask.resource.gpu.amount = 2", "hang");
    let printed = machine.sh("check --format json").ok();
    assert_eq!(printed, r#"{"accepted":true,"slots":1,"limiting_resource":"gpu","addresses":{}}"#);
}

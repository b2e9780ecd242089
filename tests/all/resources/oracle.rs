//! `check --strict` against answers recorded from Spark 4.3.0.
//!
//! A case has the settings (`conf` or `conf_text`), what the scripts print, a resources file, and what
//! Spark did (`expected`). `quirk` marks an accident of Spark's that is not copied.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::machine::{Machine, cards};

fn ask(case: &Value) -> Value {
    // It has GPUs, which Spark would not find.
    let machine = Machine::new("", &cards(8));
    for (name, key) in [("gpu", "discovery_stdout"), ("fpga", "fpga_discovery_stdout")] {
        let Some(printed) = case[key].as_str() else { continue };
        let exit = case["discovery_exit"].as_i64().filter(|_| name == "gpu").unwrap_or(0);
        machine.file(&format!("{name}.out"), printed);
        machine.script(&format!("{name}.sh"), &format!("#!/bin/sh\ncat {name}.out\nexit {exit}\n"));
    }
    if case["discovery_executable"] == false {
        std::fs::set_permissions(machine.deck.dir().join("gpu.sh"), PermissionsExt::from_mode(0o644)).unwrap();
    }
    let mut line = format!("check --strict --component {}", case["component"]);
    if let Some(text) = case["resources_file"].as_str() {
        machine.file("resources.json", text);
        line += if case["component"] == "executor" { " --resources-file resources.json" } else { "" };
    }
    if let Some(text) = case["conf_text"].as_str() {
        machine.file("spark.conf", text);
        line += " --properties-file spark.conf";
    }
    for (key, value) in case["conf"].as_object().into_iter().flatten() {
        line += &format!(" --conf '{key}={}'", value.as_str().unwrap());
    }
    machine.answer(&line)
}

/// A quirk is refused, but for those whose meaning is plain.
fn right_answer(case: &Value) -> Value {
    let accepted = |slots: u32| json!({"accepted": true, "slots": slots, "limiting_resource": "gpu", "addresses": {"gpu": ["0", "1"]}});
    match case["id"].as_str() {
        _ if case["quirk"].is_null() => case["expected"].clone(),
        Some("discovered-more") => accepted(2),
        Some("text-bom-before-task-amount" | "text-bom-before-executor-amount") => accepted(4),
        _ => json!({"accepted": false}),
    }
}

fn agrees(cases: &str) {
    for case in cases.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let (answer, right) = (ask(&case), right_answer(&case));
        assert_eq!(answer["accepted"], right["accepted"], "{case}\n{answer}");
        if right["accepted"] == true {
            for field in ["slots", "limiting_resource", "addresses"] {
                assert_eq!(answer[field], right[field], "{case}\n{answer}");
            }
        } else if right["cause_code"].is_string() {
            assert_eq!(answer["errors"][0]["code"], right["cause_code"], "{case}\n{answer}");
        }
    }
}

#[test]
fn strict_answers_as_spark_does_and_gives_the_same_cause() {
    agrees(include_str!("oracle.jsonl"));
}

#[test]
fn strict_answers_as_spark_does_at_the_edges_of_its_numbers_and_formats() {
    agrees(include_str!("oracle-edges.jsonl"));
}

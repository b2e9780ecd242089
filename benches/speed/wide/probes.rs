//! What is timed on every state of a core.

use super::api;
use super::sweep::Growth::{self, Flat, Linear};
use super::sweep::Sweep;

pub const FORMATS: [&str; 5] = ["text", "json", "csv", "svg", "prometheus"];

/// `picture` is how a snapshot under the usual limit should grow.
pub fn everything(sweep: &Sweep, picture: Growth) {
    for format in FORMATS {
        sweep.command(&format!("snapshot --format {format}"), picture);
    }
    for options in ["--state failed", "--job JOB", "--executor 1", "--table jobs"] {
        sweep.command(&format!("snapshot {options}"), picture);
    }
    sweep.command("snapshot --name nothing", Linear);
    for format in ["text", "json", "csv"] {
        let line = format!("snapshot --all --format {format}");
        // No format writes a task in fewer bytes.
        sweep.time(&line, Linear, |case| assert!(case.drain(&line) > 16 * case.size as u64));
    }
    for line in ["why JOB", "why JOB.1", "executor list", "core status"] {
        sweep.command(line, picture);
    }
    sweep.command("run --gpus 0 --priority 9 -- /bin/true", picture);
    sweep.time("submit, then cancel", picture, |case| {
        drop(case.run(&format!("cancel {}", case.run("submit -- sleep 600"))))
    });

    let timeline = "/v1/timeline?from=2000-01-01T00:00:00Z&to=2100-01-01T00:00:00Z&limit=1000";
    for route in ["/v1/snapshot", "/v1/status", "/v1/details/JOB", "/v1/details/JOB.1", timeline, "/metrics"] {
        let label = format!("GET {}", route.split('?').next().unwrap());
        sweep.time(&label, picture, |case| assert!(api::get(case, route) > 0));
    }
    sweep.time("GET /v1/settings", Flat, |case| assert!(api::get(case, "/v1/settings") > 0));
    sweep.time("GET /v1/watch, first frame", picture, |case| drop(api::watch(&case.deck)));
    let prioritise = r#"{"prioritise":{"id":"JOB","priority":0}}"#;
    sweep.time("POST /v1/commands, prioritise", picture, |case| api::post(case, prioritise));
}

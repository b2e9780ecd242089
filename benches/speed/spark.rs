//! Opening a large Spark event log, beside Spark's own History Server.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use gpudeck::api::Snapshot;
use serde_json::Value;

use crate::Plan;
use crate::deck::Deck;
use crate::figures::Unit::{Bytes, Seconds, Times};
use crate::figures::{Samples, interleaved, timed};
use crate::system::{Running, cache, command, peak_bytes, scratch, until};

/// One event of each kind that Spark 3.5 wrote, with `$NAME$` for the values that vary.
const EVENTS: &str = include_str!("spark-events.txt");
const APPLICATION: &str = "app-20270102181946-0000";
const EXECUTORS: usize = 25;
const SLOTS: usize = EXECUTORS * 4;
const STAGE: usize = 1000;

/// Writes a finished application's log into `folder`. `tasks` is a multiple of 1000.
pub fn write_log(folder: &Path, tasks: usize) -> PathBuf {
    let path = folder.join(APPLICATION);
    let mut log = BufWriter::new(File::create(&path).unwrap());
    let shapes: Vec<Vec<&str>> = EVENTS.lines().map(|line| line.split('$').collect()).collect();
    let mut emit = |kind: &str, values: &[(&str, usize)]| {
        let opening = format!("{{\"Event\":\"SparkListener{kind}\"");
        for piece in shapes.iter().find(|pieces| pieces[0].starts_with(&opening)).unwrap() {
            match values.iter().find(|(name, _)| name == piece) {
                Some((_, value)) => write!(log, "{value}").unwrap(),
                None => log.write_all(piece.as_bytes()).unwrap(),
            }
        }
        writeln!(log).unwrap();
    };
    let mut time = 1_798_913_984_000;
    for kind in ["LogStart", "ResourceProfileAdded", "EnvironmentUpdate", "ApplicationStart"] {
        emit(kind, &[("TIME", time)]);
    }
    (0..EXECUTORS).for_each(|executor| emit("ExecutorAdded", &[("TIME", time), ("EXECUTOR", executor)]));
    for stage in 0..tasks / STAGE {
        let began = time;
        let of_stage = |time| [("STAGE", stage), ("COUNT", STAGE), ("START", began), ("TIME", time)];
        ["JobStart", "StageSubmitted"].into_iter().for_each(|kind| emit(kind, &of_stage(time)));
        for wave in (0..STAGE).step_by(SLOTS) {
            for (kind, index) in
                ["TaskStart", "TaskEnd"].into_iter().flat_map(|kind| (wave..wave + SLOTS).map(move |i| (kind, i)))
            {
                let ids = [("STAGE", stage), ("TASK", stage * STAGE + index), ("INDEX", index)];
                emit(kind, &[ids, [("EXECUTOR", index % EXECUTORS), ("START", time), ("TIME", time + 5000)]].concat());
            }
            time += 5010;
        }
        ["StageCompleted", "JobEnd"].into_iter().for_each(|kind| emit(kind, &of_stage(time)));
    }
    emit("ApplicationEnd", &[("TIME", time)]);
    log.flush().unwrap();
    path
}

/// The seconds to the first snapshot, and the peak resident bytes.
fn open_with_gpudeck(log: &Path, tasks: usize) -> [f64; 2] {
    let (deck, mut line) = (Deck::new(1, ""), String::new());
    // Watching keeps the process there to be measured.
    let mut command = deck.command("snapshot --format json --watch 1h --spark");
    let mut viewer = None;
    let seconds = timed(|| {
        let Running(child) = viewer.insert(Running(command.arg(log).stdout(Stdio::piped()).spawn().unwrap()));
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    });
    assert_eq!(serde_json::from_str::<Snapshot>(&line).unwrap().summary.counts.succeeded, tasks as u64);
    [seconds, peak_bytes(viewer.as_ref().unwrap().0.id())]
}

/// The newest pyspark that the Spark tests installed: its venv's name, and its home.
fn installed_spark() -> Option<(String, PathBuf)> {
    let within = |folder: PathBuf| folder.read_dir().into_iter().flatten().flatten();
    let homes = within(cache()).flat_map(|venv| {
        let name = venv.file_name().to_string_lossy().into_owned();
        within(venv.path().join("lib")).map(move |python| (name.clone(), python.path().join("site-packages/pyspark")))
    });
    homes.filter(|(_, home)| home.exists() && which::which("java").is_ok()).max()
}

/// The same two figures. The clock starts once the server is up and has listed the application.
fn open_with_history_server(spark: &Path, logs: &Path, tasks: usize) -> [f64; 2] {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let folder = scratch();
    let settings = format!("spark.history.fs.logDirectory file://{}\nspark.history.ui.port {port}\n", logs.display());
    std::fs::write(folder.path().join("history.conf"), settings).unwrap();
    let mut start = command(spark.join("bin/spark-class"));
    start.args(["org.apache.spark.deploy.history.HistoryServer", "--properties-file", "history.conf"]);
    let server = Running::quiet(start.current_dir(&folder).env("SPARK_HOME", spark).env("SPARK_LOCAL_IP", "127.0.0.1"));

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let get = |path: &str| -> reqwest::Result<Vec<Value>> {
        let request = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?
            .get(format!("http://127.0.0.1:{port}/api/v1/applications{path}"));
        runtime.block_on(async { request.send().await?.json().await })
    };
    until("the History Server's listing", || get("").ok()?.pop());
    let mut executors = Vec::new();
    let seconds = timed(|| executors = get(&format!("/{APPLICATION}/allexecutors")).unwrap());
    assert_eq!(executors.iter().filter_map(|executor| executor["completedTasks"].as_u64()).sum::<u64>(), tasks as u64);
    [seconds, peak_bytes(server.0.id())]
}

pub fn against_history_server(plan: &Plan) {
    let (tasks, folder, spark) = (plan.size(200_000, 2000), scratch(), installed_spark());
    let log = write_log(folder.path(), tasks);
    println!("opening an event log of {tasks} tasks, {}", Bytes.write(log.metadata().unwrap().len() as f64));
    match &spark {
        Some((name, _)) => println!("  peer: the History Server of {name}"),
        None => {
            println!("  peer: none, so not judged; it needs java, and a venv with pyspark in {}", cache().display())
        }
    }
    let rounds = interleaved(plan.size(3, 1), 1 + usize::from(spark.is_some()), |contender| match &spark {
        Some((_, home)) if contender == 1 => open_with_history_server(home, folder.path(), tasks),
        _ => open_with_gpudeck(&log, tasks),
    });
    for (column, (what, unit)) in [("time", Seconds), ("peak memory", Bytes)].into_iter().enumerate() {
        let all: Vec<Samples> =
            rounds.iter().map(|rounds| rounds.iter().map(|round| round[column]).collect()).collect();
        all[0].show(&format!("{what}: gpudeck"), unit);
        if let Some(theirs) = all.get(1) {
            theirs.show(&format!("{what}: peer"), unit);
            all[0].over(theirs).judge(plan, &format!("{what}: gpudeck ÷ peer"), Times, 0.2);
        }
    }
}

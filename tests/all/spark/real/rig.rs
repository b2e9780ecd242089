//! A standalone Spark on loopback with four pretend GPUs, and an application on it with the plugin.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use gpudeck::source::spark::{Access, Credentials};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::harness::{BINARY, Deck, eventually};
use crate::spark::Viewer;

pub const TOKEN: &str = "k7Qw2zXv9LmN4pRs8TyB";

pub struct Rig {
    /// A virtual environment with pyspark in it.
    venv: PathBuf,
    pub deck: Deck,
    pub master_ui: String,
    master: String,
    /// Each leads a process group. The first two are the master and the worker.
    children: Vec<Child>,
}

/// Below the range that the kernel hands out, so that no other JVM is given it while this one starts.
fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(21_000);
    let mut ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Relaxed));
    ports.find(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok()).unwrap()
}

fn quoted(path: PathBuf) -> String {
    shlex::try_quote(path.to_str().unwrap()).unwrap().into()
}

impl Rig {
    pub fn start(version: &str) -> Self {
        let venvs = std::env::var_os("GPUDECK_TEST_PYSPARK").expect("run this through .ci/clusters spark");
        let (port, ui) = (free_port(), free_port());
        let mut rig = Self {
            venv: Path::new(&venvs).join(format!("pyspark-{version}")),
            deck: Deck::new(""),
            master_ui: format!("http://127.0.0.1:{ui}"),
            master: format!("spark://127.0.0.1:{port}"),
            children: Vec::new(),
        };
        let dir = rig.deck.dir().display().to_string();
        std::fs::create_dir(rig.events()).unwrap();
        rig.deck.write("token", format!("{TOKEN}\n"));
        rig.deck.write(
            "gpus.json",
            r#"[{"id":{"componentName":"spark.worker","resourceName":"gpu"},"addresses":["0","1","2","3"]}]"#,
        );
        let settings = [
            "spark.master.rest.enabled false".into(),
            "spark.worker.timeout 600".into(),
            "spark.worker.resource.gpu.amount 4".into(),
            format!("spark.worker.resourcesFile {dir}/gpus.json"),
            format!("spark.history.fs.logDirectory {dir}/events"),
        ];
        rig.deck.write("daemons.conf", settings.join("\n"));
        rig.daemon("master.Master", &format!("--host 127.0.0.1 --port {port} --webui-port {ui}"));
        rig.daemon(
            "worker.Worker",
            &format!("--cores 16 --memory 8g --webui-port 0 --work-dir {dir}/work {}", rig.master),
        );
        rig.view(&rig.master_ui, None).until("the worker", |shown| shown.workers.len() == 1);
        rig
    }

    pub fn events(&self) -> PathBuf {
        self.deck.dir().join("events")
    }

    fn daemon(&mut self, class: &str, flags: &str) {
        self.spawn(
            class,
            &format!("spark-class org.apache.spark.deploy.{class} --properties-file daemons.conf {flags}"),
        );
    }

    fn spawn(&mut self, name: &str, line: &str) {
        let words = shlex::split(line).unwrap();
        let log = File::create(self.deck.dir().join(format!("{name}.log"))).unwrap();
        let mut command = Command::new(self.venv.join("bin").join(&words[0]));
        command.args(&words[1..]).current_dir(self.deck.dir()).process_group(0);
        command.env_remove("SPARK_HOME").env("PYSPARK_PYTHON", self.venv.join("bin/python"));
        command.env("SPARK_LOCAL_IP", "127.0.0.1").env("SPARK_LOCAL_DIRS", self.deck.dir());
        // These JVMs live for seconds, so the optimising compiler would only slow their start.
        command.env("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC");
        self.children.push(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
    }

    /// Starts `job.py` with `tasks` tasks of half a GPU, and returns the URL of its UI.
    pub fn submit(&mut self, tasks: u32, settings: &[&str]) -> String {
        let common = [
            "plugins=gpudeck.spark.Plugin",
            "gpudeck.tokenFile=token",
            "task.resource.gpu.amount=0.5",
            "executor.cores=4",
            "driver.host=127.0.0.1",
            "ui.port=0",
            "network.timeout=600s",
            "eventLog.enabled=true",
            &format!("eventLog.dir={}", self.events().display()),
        ];
        let flags: String = common.iter().chain(settings).map(|setting| format!(" --conf spark.{setting}")).collect();
        let jar = quoted(Path::new(BINARY).with_file_name("gpudeck-spark.jar"));
        let job = quoted(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/all/spark/real/job.py"));
        self.spawn("driver", &format!("spark-submit --master {} --jars {jar}{flags} {job} {tasks}", self.master));
        eventually("the driver's UI", || Some(self.deck.read("ui")).filter(|url| !url.is_empty()))
    }

    /// Lets the tasks end. The driver must then exit by itself, and with success.
    pub fn finish(&mut self) {
        self.deck.write("release", "");
        let driver = self.children.last_mut().unwrap();
        assert!(eventually("the driver's exit", || driver.try_wait().unwrap()).success());
        self.children.pop();
    }

    pub fn history_server(&mut self) -> String {
        let port = free_port();
        self.deck.write("daemons.conf", format!("{}\nspark.history.ui.port {port}", self.deck.read("daemons.conf")));
        self.daemon("history.HistoryServer", "");
        format!("http://127.0.0.1:{port}")
    }

    pub fn view(&self, url: &str, token: Option<&str>) -> Viewer {
        let access =
            Access { plugin_token: token.map(|token| Credentials::bearer(token).unwrap()), ..Access::default() };
        eventually(url, || Viewer::live(url, access.clone()).ok())
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = kill_process_group(Pid::from_child(child), Signal::KILL);
            let _ = child.wait();
        }
        if std::thread::panicking() {
            for name in ["master.Master", "worker.Worker", "history.HistoryServer", "driver"] {
                let log = self.deck.read(&format!("{name}.log"));
                let lines: Vec<&str> = log.lines().collect();
                eprintln!("{name}:\n{}", lines[lines.len().saturating_sub(30)..].join("\n"));
            }
        }
    }
}

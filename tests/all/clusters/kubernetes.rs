//! `manager=kubernetes`, on the Kubernetes of `.ci/rigs/with-kubernetes`. Each core has a namespace
//! of its own, and only the rights in `deploy/rbac.yaml`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use super::scenario::{self, Cluster, Site, list, rig, running, shell, text};
use crate::harness::{BINARY, Deck, Ran, eventually, row};
use crate::resources::machine::{Machine, cards};

/// The node has only this machine's CPUs and memory.
const SMALL: &str = "resources: {requests: {cpu: 10m, memory: 10Mi}}";

struct Kubernetes {
    namespace: String,
    kubeconfig: PathBuf,
    relay: Arc<Relay>,
}

/// Stands between the core and the API server.
#[derive(Default)]
struct Relay {
    /// Let the next pod through, and drop its answer.
    hold: AtomicBool,
    held: AtomicBool,
    cut: AtomicBool,
    /// Act as an HTTP proxy, and not as the server.
    is_proxy: AtomicBool,
}

impl Relay {
    /// Nothing else that the core sends in one piece is as long as a pod.
    const POD: usize = 1000;

    fn listen(self: Arc<Self>) -> u16 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        std::thread::spawn(move || {
            for core in listener.incoming().flatten() {
                if self.is_proxy.load(SeqCst) {
                    let lines = BufReader::new(&core).lines().map_while(Result::ok);
                    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                    assert_eq!(head[0], "CONNECT kubernetes.default.svc:443 HTTP/1.1");
                    (&core).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                }
                let server = TcpStream::connect((rig("CLUSTER_IP"), 443)).unwrap();
                self.clone().pass(core.try_clone().unwrap(), server.try_clone().unwrap(), true);
                self.clone().pass(server, core, false);
            }
        });
        port
    }

    fn pass(self: Arc<Self>, mut from: TcpStream, mut to: TcpStream, is_request: bool) {
        std::thread::spawn(move || {
            let mut bytes = [0; 65_536];
            while let Ok(count @ 1..) = from.read(&mut bytes) {
                self.held.fetch_or(is_request && count > Self::POD && self.hold.load(SeqCst), SeqCst);
                let is_dropped = !is_request && self.held.load(SeqCst);
                if self.cut.load(SeqCst) || !is_dropped && to.write_all(&bytes[..count]).is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Both).ok();
        });
    }
}

impl Kubernetes {
    fn kubectl(&self, arguments: &str) -> String {
        shell(&format!("kubectl -n {} {arguments}", self.namespace))
    }

    /// Changes the core's kubeconfig, and returns the value that was at this JSON pointer.
    fn configure(&self, pointer: &str, value: &str) -> Value {
        let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&self.kubeconfig).unwrap()).unwrap();
        let old = std::mem::replace(kubeconfig.pointer_mut(pointer).unwrap(), value.into());
        std::fs::write(&self.kubeconfig, kubeconfig.to_string()).unwrap();
        old
    }
}

impl Cluster for Kubernetes {
    const ROOM: usize = 2;
    const FULL: &str = "Insufficient nvidia.com/gpu";
    const PROMISE: &str = "acknowledged";

    fn prepare(deck: &Deck) -> (Self, String) {
        let image = rig("CLUSTER_IMAGE");
        let namespace = format!("test-{}", fastrand::u32(..));
        let cluster = Self { namespace, kubeconfig: deck.dir().join("kubeconfig"), relay: Arc::default() };
        shell(&format!("kubectl create namespace {}", cluster.namespace));
        cluster.kubectl(concat!("apply -f ", env!("CARGO_MANIFEST_DIR"), "/deploy/rbac.yaml"));
        cluster.kubectl("wait --for=create serviceaccount/default --timeout=120s");
        let server = json!({
            "server": format!("https://127.0.0.1:{}", cluster.relay.clone().listen()),
            "certificate-authority": format!("{}/pki/ca.crt", rig("CLUSTER_STATE")),
        });
        let kubeconfig = json!({
            "current-context": "it",
            "clusters": [{"name": "it", "cluster": server}],
            "users": [{"name": "it", "user": {"token": cluster.kubectl("create token gpudeck")}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        });
        deck.write("kubeconfig", kubeconfig.to_string());
        let template = format!(
            "spec:
               containers:
               - name: executor
                 {SMALL}
                 volumeMounts: [{{name: binary, mountPath: /bin/gpudeck}}, {{name: test, mountPath: {0}}}]
               volumes: [{{name: binary, hostPath: {{path: {BINARY}}}}}, {{name: test, hostPath: {{path: {0}}}}}]",
            deck.dir().display()
        );
        // With no device plugin, a pod is not told its GPUs.
        let config = format!(
            "manager = 'kubernetes'\ncore.advertise = '{}'\nworker.resource.gpu.addresses = '0,1'\n\
             kubernetes.namespace = '{}'\nkubernetes.container.image = '{image}'\n\
             kubernetes.executor.podTemplateFile = '{}'",
            rig("CLUSTER_IP"),
            cluster.namespace,
            deck.write("pod.yaml", template).display()
        );
        (cluster, config)
    }

    fn equip(&self, core: &mut Command) {
        core.env("KUBECONFIG", &self.kubeconfig);
    }

    fn alive(&self) -> usize {
        self.kubectl("get pods -o name --field-selector status.phase!=Succeeded,status.phase!=Failed").lines().count()
    }

    fn asked(&self) -> usize {
        let metrics = self.kubectl("get --raw /metrics");
        let marks =
            ["apiserver_request_total{", "code=\"201\"", "resource=\"pods\"", "subresource=\"\"", "verb=\"POST\""];
        let lines = metrics.lines().filter(|line| marks.iter().all(|mark| line.contains(mark)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<usize>().unwrap()).sum()
    }

    fn records(&self) -> String {
        self.kubectl("get pods -o json")
    }

    fn traces(&self, _: &Deck) -> Vec<String> {
        self.kubectl("get pods,secrets -o name").lines().map(String::from).collect()
    }

    fn evict(&self, executor: &Value) -> &'static str {
        self.kubectl(&format!(
            "patch {} -p '{{\"spec\": {{\"activeDeadlineSeconds\": 1}}}}'",
            text(&executor["origin"])
        ));
        "DeadlineExceeded"
    }

    fn interrupt(&self, _: &Deck, ask: impl FnOnce(), meanwhile: impl FnOnce()) {
        self.relay.hold.store(true, SeqCst);
        ask();
        eventually("a pod made", || (self.alive() == 2).then_some(()));
        assert_eq!(self.kubectl("get secrets -o name").lines().count(), 1, "the answer was not held");
        meanwhile();
        self.relay.hold.store(false, SeqCst);
        self.relay.held.store(false, SeqCst);
    }
}

scenario::on!(Kubernetes);

#[test]
#[ignore = "needs a cluster"]
fn time_slices_of_one_card_are_accepted() {
    // The process is another pod's.
    let machine = Machine::new("", &format!("{}0.processes 5000001 1024\n", cards(1)));
    let site = Site::<Kubernetes>::new("executor.instances = 2");
    site.deck.write("home/config.toml", site.deck.read("home/config.toml").replace("worker.resource", "# "));
    let [(_, library), ..] = machine.variables();
    let paths = [BINARY, &library, machine.deck.dir().to_str().unwrap()];
    let volumes: Vec<Value> = (paths.iter().enumerate())
        .map(|(n, path)| json!({"name": format!("v{n}"), "hostPath": {"path": path}}))
        .collect();
    let mounts: Vec<Value> =
        (paths.iter().enumerate()).map(|(n, path)| json!({"name": format!("v{n}"), "mountPath": path})).collect();
    let executor = json!({
        "command": [BINARY],
        "env": machine.variables().map(|(name, value)| json!({"name": name, "value": value})),
        "resources": {"requests": {"cpu": "10m", "memory": "10Mi"}},
        "volumeMounts": mounts,
    });
    site.deck.write("pod.yaml", json!({"spec": {"containers": [executor], "volumes": volumes}}).to_string());
    site.start();
    scenario::both_executors_run_a_task_on_the_one_card(&site);
}

#[test]
#[ignore = "needs a cluster"]
fn a_full_quota_is_a_wait_in_kubernetes_words_until_there_is_room() {
    let site = Site::<Kubernetes>::new("executor.instances = 3");
    site.cluster.kubectl("create quota gpus --hard requests.nvidia.com/gpu=2");
    site.cluster.kubectl("wait --for=jsonpath={.status.used} quota/gpus --timeout=120s");
    site.start();
    site.deck.until("two requests waiting for the quota", |snapshot| {
        let waits =
            |request: &&Value| request["state"] == "pending" && text(&request["reason"]).contains("exceeded quota");
        running(snapshot).len() == 1 && list(snapshot, "requests").iter().filter(waits).count() == 2
    });
    site.deck.sh("executor withdraw r3").ok();
    site.cluster.kubectl(r#"patch quota gpus -p '{"spec": {"hard": {"requests.nvidia.com/gpu": 8}}}'"#);
    let snapshot = site.settled(2, 0);
    assert_eq!((text(&row(&snapshot, "executors", "2")["state"]), site.asked()), ("running", 2));
    assert!(!snapshot["events"].to_string().contains("failed"), "{snapshot:#}");
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn the_default_pod_runs_on_a_tainted_node_with_what_training_needs() {
    let site = Site::<Kubernetes>::new("executor.instances = 1");
    let template = site.deck.read("pod.yaml").replace(SMALL, "command: [python, train.py]");
    let with_modes = "volumes: [{name: modes, configMap: {name: kube-root-ca.crt, defaultMode: 0640}}, ";
    site.deck.write("pod.yaml", template.replace("volumes: [", with_modes));
    let class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}, "handler": "runc"});
    shell(&format!("echo '{class}' | kubectl create -f -; kubectl taint node node1 nvidia.com/gpu=present:NoSchedule"));
    site.start();
    let shared_kib = site.deck.sh("run -- sh -c 'df -Pk /dev/shm | awk \"END {print \\$2}\"'").ok();
    let pods: Value = serde_json::from_str(&site.cluster.records()).unwrap();
    shell("kubectl delete runtimeclass nvidia; kubectl taint node node1 nvidia.com/gpu-");

    assert!(shared_kib.parse::<u64>().unwrap() > 1 << 20, "{shared_kib}");
    let pod = &pods["items"][0];
    let requests = &pod["spec"]["containers"][0]["resources"]["requests"];
    assert_eq!([&pod["spec"]["runtimeClassName"], &requests["cpu"], &requests["memory"]], ["nvidia", "1", "4Gi"]);
    assert_eq!(pod["spec"]["volumes"][0]["configMap"]["defaultMode"], 0o640);
    assert_eq!(pod["metadata"]["annotations"]["karpenter.sh/do-not-disrupt"], "true");
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn a_proxy_is_used_unless_no_proxy_covers_the_server() {
    let site = Site::<Kubernetes>::new("");
    let run_with = |proxy: &str, no_proxy: &str| {
        let mut core = site.deck.command(["core", "start"]);
        site.cluster.equip(core.env("HTTPS_PROXY", proxy).env("NO_PROXY", no_proxy));
        Ran::from(core.output().unwrap()).ok();
        site.deck.sh("submit -- true").ok();
        site.deck.until("an executor", |snapshot| running(snapshot).len() == 1);
        site.stop();
    };
    // Only the proxy can find this name.
    let relay = site.cluster.configure("/clusters/0/cluster/server", "https://kubernetes.default.svc");
    let proxy = text(&relay).trim_start_matches("https://");
    site.cluster.relay.is_proxy.store(true, SeqCst);
    run_with(proxy, "example.org");

    site.cluster.configure("/clusters/0/cluster/server", &format!("https://{}", rig("CLUSTER_IP")));
    site.cluster.relay.cut.store(true, SeqCst);
    run_with(proxy, "example.org,10.200.0.0/16");
}

#[test]
#[ignore = "needs a cluster"]
fn a_replaced_token_is_read_and_a_changed_current_context_is_not() {
    let site = Site::<Kubernetes>::new("executor.instances = 1");
    site.cluster.configure("/users/0/user/token", "expired");
    site.start();
    site.shows("Unauthorized");
    site.cluster.configure("/current-context", "elsewhere");
    site.cluster.configure("/users/0/user/token", &site.cluster.kubectl("create token gpudeck"));
    site.settled(1, 0);
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn a_pod_that_cannot_start_says_why() {
    let site = Site::<Kubernetes>::new("executor.instances = 1");
    let template = |container: &str| site.deck.write("pod.yaml", format!("spec: {{containers: [{{{container}}}]}}"));
    template("name: a, envFrom: [{configMapRef: {name: absent}}]");
    site.start();
    site.shows("CreateContainerConfigError");
    site.stop();
    template("name: a, command: [sh, -c, 'echo no libcuda; exit 3', gpudeck]");
    site.start();
    site.deck.sh("executor target 1").ok();
    site.shows("exit code 3): no libcuda");
    site.stop();
    template("name: a, volumeMount: []");
    site.start();
    site.deck.sh("executor target 1").ok();
    site.shows("unknown field \\\"spec.containers[0].volumeMount");
    site.stop();
}

#[test]
#[ignore = "needs a cluster"]
fn an_unreachable_api_server_disturbs_no_task() {
    let site = Site::<Kubernetes>::started("executor.instances = 1");
    site.begin_task();
    site.cluster.relay.cut.store(true, SeqCst);
    assert_eq!(row(&site.shows("cannot reach the Kubernetes API server"), "executors", "1")["state"], "running");
    site.deck.sh("executor target 2").ok();
    site.cluster.relay.cut.store(false, SeqCst);
    site.settled(2, 0);
    site.finish_task(1);
    site.stop();
}

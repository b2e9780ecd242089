//! A Kubernetes API server that sheds load. A real one does so only under more load than a test should make.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use serde_json::json;

use super::scenario::{list, text};
use crate::harness::{Deck, Ran};

/// Lists no pods, and puts each new pod off for an hour. Returns the request's method.
fn answer(mut stream: TcpStream) -> String {
    let mut reader = BufReader::new(&stream);
    let head: Vec<String> = (&mut reader).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    reader.read_exact(&mut vec![0; length.unwrap_or(0)]).unwrap();
    let method = head[0].split(' ').next().unwrap();
    let (status, body) = match method {
        "GET" => ("200 OK", r#"{"metadata": {}, "items": []}"#),
        _ => ("429 Too Many Requests\r\nRetry-After: 3600", "Too many requests, please try again later."),
    };
    write!(stream, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    method.into()
}

#[test]
fn a_request_waits_for_a_busy_server_which_is_left_alone_for_as_long_as_it_asks() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = json!({
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "contexts": [{"name": "it", "context": {"cluster": "it"}}],
    });
    let (note, methods) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            note.send(answer(stream.unwrap())).unwrap();
        }
    });
    let deck = Deck::new(
        "manager = 'kubernetes'\nkubernetes.container.image = 'a'\ncore.listen = '127.0.0.1:0'\nexecutor.instances = 3",
    );
    let mut core = deck.command(["core", "start"]);
    Ran::from(core.env("KUBECONFIG", deck.write("kubeconfig", kubeconfig.to_string())).output().unwrap()).ok();

    let snapshot = deck.until("the server's reason", |snapshot| snapshot["events"].to_string().contains("is busy"));
    let requests: Vec<&str> = list(&snapshot, "requests").iter().map(|request| text(&request["id"])).collect();
    assert_eq!(requests, ["r1", "r2", "r3"]);
    assert!(!snapshot["events"].to_string().contains("failed"), "{snapshot:#}");
    let after_first_pod: Vec<String> = methods.try_iter().skip_while(|method| method == "GET").collect();
    assert_eq!(after_first_pod, ["POST"]);
    // A core that stops would wait to hear that its pods are gone.
    deck.crash();
    std::fs::remove_file(deck.home.join("core.sock")).unwrap();
}

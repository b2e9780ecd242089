//! A small web server on loopback that stands in for Spark, or for what sits in front of it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::{json_file, recording};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub query: String,
    pub authorization: Option<String>,
}

pub enum Response {
    Body(String),
    Status(u16),
    Redirect(String),
}

pub struct Server {
    pub url: String,
    port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
    is_stopped: Arc<AtomicBool>,
}

/// The reply to `path` in a recording, whatever the query.
pub fn recorded(name: &str, path: &str) -> Option<Value> {
    let index = json_file(recording(name).join("index.json"));
    let (_, file) = index.as_object()?.iter().find(|(known, _)| known.split('?').next() == Some(path))?;
    Some(json_file(recording(name).join(file.as_str()?)))
}

impl From<Option<Value>> for Response {
    fn from(body: Option<Value>) -> Self {
        body.map_or(Self::Status(404), |body| Self::Body(body.to_string()))
    }
}

fn serve(mut stream: impl Read + Write, answer: impl Fn(Request) -> Response) -> Option<()> {
    let lines: Vec<String> =
        BufReader::new(&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let target = lines.first()?.split(' ').nth(1)?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let authorization = lines.iter().find_map(|line| line.strip_prefix("authorization: ")).map(String::from);
    let (status, header, body) = match answer(Request { path: path.into(), query: query.into(), authorization }) {
        Response::Body(body) => (200, String::new(), body),
        Response::Status(status) => (status, String::new(), String::new()),
        Response::Redirect(to) => (302, format!("Location: {to}\r\n"), String::new()),
    };
    let reply =
        format!("HTTP/1.1 {status} X\r\n{header}Connection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    stream.write_all(reply.as_bytes()).and_then(|()| stream.flush()).ok()
}

impl Server {
    pub fn replaying(name: &str) -> Self {
        let name = name.to_owned();
        Self::new(move |request| recorded(&name, &request.path).into())
    }

    pub fn new(answer: impl Fn(&Request) -> Response + Send + 'static) -> Self {
        Self::with_tls(None, answer)
    }

    pub fn with_tls(
        tls: Option<Arc<rustls::ServerConfig>>,
        answer: impl Fn(&Request) -> Response + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let url = format!("{}://127.0.0.1:{port}", if tls.is_some() { "https" } else { "http" });
        let server = Self { url, port, requests: Arc::default(), is_stopped: Arc::default() };
        let (requests, is_stopped) = (server.requests.clone(), server.is_stopped.clone());
        std::thread::spawn(move || {
            let answer = |request: Request| {
                requests.lock().unwrap().push(request.clone());
                answer(&request)
            };
            for stream in listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::SeqCst)) {
                match tls.clone().map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                    Some(connection) => serve(rustls::StreamOwned::new(connection, stream), answer),
                    None => serve(stream, answer),
                };
            }
        });
        server
    }

    /// Those since the last call.
    pub fn requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}

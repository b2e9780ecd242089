//! The core's HTTP API over its socket, with so little client that the time is the core's.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use gpudeck::config::Home;

use super::sweep::Case;
use crate::deck::Deck;

/// The body of a successful answer. HTTP/1.0 ends it by closing, and has no chunks.
fn ask(deck: &Deck, request: &str, body: &str) -> BufReader<UnixStream> {
    let mut stream = UnixStream::connect(&Home::at(deck.home()).socket().unwrap().path).unwrap();
    let text =
        format!("{request} HTTP/1.0\r\ncontent-type: application/json\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    stream.write_all(text.as_bytes()).unwrap();
    let mut answer = BufReader::new(stream);
    let head: Vec<String> = (&mut answer).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert!(head[0].contains(" 200 "), "{request}: {}: {:?}", head[0], std::io::read_to_string(answer));
    answer
}

/// How many bytes came.
pub fn get(case: &Case, route: &str) -> u64 {
    let mut body = ask(&case.deck, &format!("GET {}", route.replace("JOB", &case.job)), "");
    std::io::copy(&mut body, &mut std::io::sink()).unwrap()
}

pub fn post(case: &Case, command: &str) {
    ask(&case.deck, "POST /v1/commands", &command.replace("JOB", &case.job));
}

/// A watch, after its first frame.
pub fn watch(deck: &Deck) -> BufReader<UnixStream> {
    let mut frames = ask(deck, "GET /v1/watch", "");
    assert!(frames.skip_until(b'\n').unwrap() > 0);
    frames
}

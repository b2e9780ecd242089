//! The caller's side of a `run` whose command is on another host: its input goes there, and its
//! logs are copied here as they grow.

use std::io::{IsTerminal, Read, Write};

use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use tokio::sync::mpsc;

use crate::api::{LogQuery, limits};
use crate::link::{Blob, Input, Relay};
use crate::model::{Error, ErrorKind, Stream, TaskId};
use crate::source::Source;
use crate::source::core::Client;

/// The command gets a terminal if this process has one for both input and output.
pub fn input() -> Input {
    match size().filter(|_| std::io::stdin().is_terminal()) {
        Some(Relay::Resize { rows, columns }) => Input::Terminal { rows, columns },
        _ => Input::Pipe,
    }
}

pub fn size() -> Option<Relay> {
    tcgetwinsize(std::io::stdout()).ok().map(|size| Relay::Resize { rows: size.ws_row, columns: size.ws_col })
}

pub struct RemoteCommand {
    client: Client,
    task: TaskId,
    shown: [u64; 2],
    input: mpsc::Receiver<Vec<u8>>,
    /// The command has taken all input so far.
    wants_input: bool,
    /// The terminal's own settings, while the other host's terminal does its work.
    cooked: Option<Termios>,
}

impl RemoteCommand {
    pub fn new(client: Client, task: TaskId, kind: Input) -> Self {
        let cooked = tcgetattr(std::io::stdin()).ok().filter(|_| kind != Input::Pipe);
        if let Some(mut raw) = cooked.clone() {
            raw.make_raw();
            let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, &raw);
        }
        let (pieces, input) = mpsc::channel(1);
        std::thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            loop {
                let count = std::io::stdin().read(&mut buffer).unwrap_or(0);
                if pieces.blocking_send(buffer[..count].into()).is_err() || count == 0 {
                    break;
                }
            }
        });
        Self { client, task, shown: [0; 2], input, wants_input: true, cooked }
    }

    /// The next piece of input, once the last has been taken. Nothing is lost if this is cancelled.
    pub async fn typed(&mut self) -> Option<Relay> {
        let piece = if self.wants_input { self.input.recv().await } else { None }?;
        self.wants_input = false;
        Some(Relay::Feed(Blob(piece)))
    }

    pub fn fed(&mut self) {
        self.wants_input = true;
    }

    /// Copies what is new in the logs. If the core is away, the next call goes on from here.
    pub async fn show(&mut self) -> Result<(), Error> {
        for (&stream, shown) in Stream::ALL.iter().zip(&mut self.shown) {
            loop {
                let query =
                    LogQuery { task: self.task.to_string(), stream, offset: Some(*shown), limit: limits::LOG_CHUNK };
                let bytes = match self.client.log(query).await {
                    Err(error) if error.kind == ErrorKind::Unreachable => return Ok(()),
                    chunk => chunk?.bytes,
                };
                let to: &mut dyn Write =
                    if stream == Stream::Stdout { &mut std::io::stdout() } else { &mut std::io::stderr() };
                to.write_all(&bytes)
                    .and_then(|()| to.flush())
                    .map_err(|error| Error::failed(format!("cannot write the output: {error}")))?;
                *shown += bytes.len() as u64;
                if (bytes.len() as u64) < limits::LOG_CHUNK {
                    break;
                }
            }
        }
        Ok(())
    }
}

impl Drop for RemoteCommand {
    fn drop(&mut self) {
        if let Some(cooked) = &self.cooked {
            let _ = tcsetattr(std::io::stdin(), OptionalActions::Now, cooked);
        }
    }
}

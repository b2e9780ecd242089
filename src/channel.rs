//! Typed messages over a byte stream, one JSON value a line.

use std::io;
use std::marker::PhantomData;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead};

use crate::api::limits;

pub struct Inbox<T> {
    lines: FramedRead<Box<dyn AsyncRead + Send + Unpin>, AnyDelimiterCodec>,
    last_size: usize,
    message: PhantomData<fn() -> T>,
}

fn codec(longest: usize) -> AnyDelimiterCodec {
    AnyDelimiterCodec::new_with_max_length(b"\n".into(), Vec::new(), longest)
}

impl<T: DeserializeOwned> Inbox<T> {
    pub fn new(reader: impl AsyncRead + Send + Unpin + 'static, longest: usize) -> Self {
        Self { lines: FramedRead::new(Box::new(reader), codec(longest)), last_size: 0, message: PhantomData }
    }

    /// The same stream, from here on with another limit on a message's size.
    pub fn at_most(mut self, longest: usize) -> Self {
        *self.lines.decoder_mut() = codec(longest);
        self
    }

    /// The bytes in the latest message.
    pub fn last_size(&self) -> usize {
        self.last_size
    }

    /// The same stream, from here on with another kind of message.
    pub fn then<U>(self) -> Inbox<U> {
        Inbox { lines: self.lines, last_size: self.last_size, message: PhantomData }
    }

    /// The end of the stream is an error too. Nothing is lost if this is cancelled.
    pub async fn receive(&mut self) -> io::Result<T> {
        let line = self.lines.next().await.ok_or(io::ErrorKind::UnexpectedEof)?.map_err(io::Error::other)?;
        self.last_size = line.len();
        Ok(serde_json::from_slice(&line)?)
    }
}

enum Item<T> {
    Message(T),
    Marker(oneshot::Sender<()>),
}

/// Sending never waits. The stream's writing half closes when the last clone is dropped.
pub struct Outbox<T>(mpsc::UnboundedSender<Item<T>>);

impl<T> Clone for Outbox<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Outbox<T> {
    /// A broken stream drops the message; its reading half reports the break.
    pub fn send(&self, message: T) {
        let _ = self.0.send(Item::Message(message));
    }

    /// Resolves when all that was sent so far is written, or the stream has broken.
    pub fn written(&self) -> impl Future<Output = ()> + use<T> {
        let (done, marker) = oneshot::channel();
        let _ = self.0.send(Item::Marker(done));
        async { marker.await.unwrap_or_default() }
    }

    pub fn is(&self, other: &Self) -> bool {
        self.0.same_channel(&other.0)
    }
}

pub fn line(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.push(b'\n');
    Ok(bytes)
}

pub fn open<In: DeserializeOwned, Out: Serialize + Send + 'static>(
    stream: impl AsyncRead + AsyncWrite + Send + 'static,
) -> (Inbox<In>, Outbox<Out>) {
    let (reader, writer) = tokio::io::split(stream);
    let (sender, items) = mpsc::unbounded_channel();
    tokio::spawn(write(items, writer));
    (Inbox::new(reader, limits::REQUEST), Outbox(sender))
}

/// `open`, for a socket that no runtime has seen yet.
pub fn adopt<In: DeserializeOwned, Out: Serialize + Send + 'static>(
    socket: std::os::unix::net::UnixStream,
) -> io::Result<(Inbox<In>, Outbox<Out>)> {
    socket.set_nonblocking(true)?;
    tokio::net::UnixStream::from_std(socket).map(open)
}

/// Whatever is waiting goes out in one write.
async fn write<T: Serialize>(
    mut items: mpsc::UnboundedReceiver<Item<T>>,
    mut to: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut batch, mut bytes) = (Vec::new(), Vec::new());
    while items.recv_many(&mut batch, 64).await > 0 {
        let mut markers = Vec::new();
        for item in batch.drain(..) {
            match item {
                Item::Message(message) => {
                    serde_json::to_writer(&mut bytes, &message)?;
                    bytes.push(b'\n');
                }
                Item::Marker(marker) => markers.push(marker),
            }
        }
        to.write_all(&bytes).await?;
        to.flush().await?;
        bytes.clear();
        markers.into_iter().for_each(|marker| _ = marker.send(()));
    }
    to.shutdown().await
}

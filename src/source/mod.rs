//! What the console and `snapshot` show: a core or Spark, behind one trait.

pub mod core;
pub mod spark;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use crate::api::{
    Command, Details, Frame, LogChunk, LogQuery, Reply, Selection, SettingView, Snapshot, Timeline, TimelineQuery,
};
use crate::model::Error;

pub type Answer<'a, T> = BoxFuture<'a, Result<T, Error>>;

/// A snapshot's `source.cannot` says which of these a source refuses, and why.
pub trait Source: Send + Sync {
    fn snapshot(&self, selection: Selection) -> Answer<'_, Snapshot>;

    /// Never ends. An error says that the source is gone; the stream then reconnects by itself and
    /// goes on with a `Frame::Snapshot`. A live source sends a frame at least every 5 seconds.
    fn watch(&self, selection: Selection) -> BoxStream<'static, Result<Frame, Error>>;

    fn act(&self, command: Command) -> Answer<'_, Reply>;

    /// `id` names a job or a task.
    fn details(&self, id: String) -> Answer<'_, Details>;

    fn log(&self, query: LogQuery) -> Answer<'_, LogChunk>;

    fn timeline(&self, query: TimelineQuery) -> Answer<'_, Timeline>;

    fn settings(&self) -> Answer<'_, Vec<SettingView>>;
}

type Cause = dyn std::error::Error + 'static;

/// The HTTP library's own message repeats the URL. The innermost cause says what happened.
fn root_cause(error: &Cause) -> &Cause {
    // An I/O error's `source` skips the error that it wraps.
    let wrapped = error.downcast_ref().and_then(std::io::Error::get_ref).map(|inner| inner as &Cause);
    wrapped.or(error.source()).map_or(error, root_cause)
}

fn is_bad_certificate(cause: &Cause) -> bool {
    matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))
}

//! The HTTP routes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::rejection::{BytesRejection, QueryRejection};
use axum::extract::{DefaultBodyLimit, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_TYPE, UPGRADE};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::de::DeserializeOwned;

use super::access::{Door, Need, Who, gate};
use super::feed::Feeds;
use super::queries::Queries;
use super::{executors, waiters};
use crate::api::{
    COMPLETE_HEADER, Details, INCOMPLETE_HEADER, LogQuery, Logged, OFFSET_HEADER, Progress, Reply, Selection,
    SettingView, Status, Timeline, TimelineQuery, limits,
};
use crate::channel;
use crate::link::Briefing;
use crate::mirror::alerts::{Patience, alerts};
use crate::model::{Error, ErrorKind, Stream};
use crate::report;

/// What a header's text can't hold as it is, besides bytes outside ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

pub struct Api {
    pub queries: Queries,
    pub feeds: Arc<Feeds>,
    pub logs: PathBuf,
    pub patience: Patience,
}

type Shared = State<Arc<Api>>;
type Answer<T> = Result<Json<T>, Error>;
type Asked<T> = Result<Query<T>, QueryRejection>;

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self.kind {
            ErrorKind::Failed => StatusCode::INTERNAL_SERVER_ERROR,
            ErrorKind::Refused => StatusCode::BAD_REQUEST,
            ErrorKind::Unknown => StatusCode::NOT_FOUND,
            ErrorKind::Forbidden => StatusCode::FORBIDDEN,
            ErrorKind::Unreachable => StatusCode::SERVICE_UNAVAILABLE,
        };
        (status, Json(self)).into_response()
    }
}

impl From<QueryRejection> for Error {
    fn from(rejection: QueryRejection) -> Self {
        Self::refused(rejection.body_text())
    }
}

/// Every route, with what it needs. No route exists without a need.
pub fn routes() -> [(&'static str, Need, MethodRouter<Arc<Api>>); 13] {
    [
        ("/v1/status", Need::Read, get(status)),
        ("/v1/snapshot", Need::Read, get(snapshot)),
        ("/v1/watch", Need::Read, get(watch)),
        ("/v1/details/{id}", Need::Read, get(details)),
        ("/v1/log", Need::Read, get(log)),
        ("/v1/logged/{job}/{stream}", Need::Read, get(logged)),
        ("/v1/timeline", Need::Read, get(timeline)),
        ("/v1/settings", Need::Read, get(settings)),
        ("/v1/wait", Need::Read, post(wait)),
        ("/metrics", Need::Read, get(metrics)),
        ("/v1/commands", Need::Change, post(command)),
        ("/v1/briefing", Need::Join, get(briefing)),
        ("/v1/executor", Need::Join, get(executor)),
    ]
}

pub fn router(api: &Arc<Api>, door: &Door) -> Router {
    let gated = routes().into_iter().fold(Router::new(), |router, (path, need, handler)| {
        router.route(path, handler.layer(from_fn_with_state((door.clone(), need), gate)))
    });
    let no_route = async || Error::unknown("there is no such route");
    gated.fallback(no_route).layer(DefaultBodyLimit::max(limits::REQUEST)).with_state(api.clone())
}

fn parsed<T: DeserializeOwned>(body: Result<Bytes, BytesRejection>) -> Result<T, Error> {
    let body =
        body.map_err(|error| Error::refused(format!("{error}; a request has at most {} bytes", limits::REQUEST)))?;
    serde_json::from_slice(&body).map_err(|error| Error::refused(format!("the request is not understood: {error}")))
}

async fn status(State(api): Shared) -> Answer<Status> {
    api.queries.handle.ask(|core| Ok(Json(core.status()))).await
}

async fn snapshot(
    State(api): Shared,
    Extension(who): Extension<Who>,
    selection: Asked<Selection>,
) -> Result<Response, Error> {
    api.queries.snapshot(selection?.0, !who.may(Need::Change), |snapshot| Json(snapshot).into_response()).await
}

async fn watch(
    State(api): Shared,
    Extension(who): Extension<Who>,
    selection: Asked<Selection>,
) -> Result<Response, Error> {
    let frames = api.feeds.watch(selection?.0, !who.may(Need::Change))?;
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(frames.map(Ok::<Bytes, Infallible>)))
        .into_response())
}

async fn details(State(api): Shared, Path(id): Path<String>) -> Answer<Details> {
    api.queries.details(id.parse().map_err(Error::refused)?).await.map(Json)
}

async fn log(State(api): Shared, query: Asked<LogQuery>) -> Result<Response, Error> {
    let chunk = api.queries.log(api.logs.clone(), query?.0).await?;
    let position = [(OFFSET_HEADER, chunk.offset.to_string()), (COMPLETE_HEADER, chunk.complete.to_string())];
    let incomplete = chunk.incomplete.map(|why| [(INCOMPLETE_HEADER, utf8_percent_encode(&why, ESCAPED).to_string())]);
    Ok((position, incomplete, chunk.bytes).into_response())
}

async fn logged(State(api): Shared, Path((job, stream)): Path<(String, String)>) -> Answer<Logged> {
    let stream: Stream = stream.parse().map_err(Error::refused)?;
    api.queries.logged(api.logs.clone(), job.parse().map_err(Error::refused)?, stream).await.map(Json)
}

async fn timeline(State(api): Shared, query: Asked<TimelineQuery>) -> Answer<Timeline> {
    api.queries.timeline(query?.0).await.map(Json)
}

async fn settings(State(api): Shared) -> Answer<Vec<SettingView>> {
    api.queries.handle.ask(|core| Ok(Json(core.config.listing()))).await
}

async fn wait(State(api): Shared, body: Result<Bytes, BytesRejection>) -> Answer<Progress> {
    waiters::wait(&api.queries.handle, parsed(body)?).await.map(Json)
}

async fn metrics(State(api): Shared) -> Result<Response, Error> {
    let (selection, patience) = (
        Selection { limit: limits::EXECUTORS as usize, per_state: Some(0), history: Some(0), ..Selection::default() },
        api.patience,
    );
    let text = api
        .queries
        .snapshot(selection, true, move |all| report::prometheus(&all, &alerts(&all, all.taken_at, patience)));
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await?).into_response())
}

async fn command(State(api): Shared, body: Result<Bytes, BytesRejection>) -> Answer<Reply> {
    let command = parsed(body)?;
    api.queries.handle.call(|core, responder| core.command(command, responder)).await.map(Json)
}

async fn briefing(State(api): Shared, query: Asked<HashMap<String, String>>) -> Answer<Briefing> {
    let request = query?.0.get("request").map(|id| id.parse()).transpose().map_err(Error::refused)?;
    let brief = move |core: &mut super::Core| {
        let wanted = |id| {
            core.sched.executor(id).ok_or_else(|| Error::unknown(format!("the core no longer wants executor {id}")))
        };
        let shape = request.map(wanted).transpose()?.map(|record| record.shape.clone());
        Ok(Json(Briefing { settings: core.config.given(), shape }))
    };
    api.queries.handle.ask(brief).await
}

async fn executor(State(api): Shared, Extension(who): Extension<Who>, request: Request) -> Response {
    tokio::spawn(async move {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            let (inbox, link) = channel::open(TokioIo::new(stream));
            executors::serve(api.queries.handle.clone(), inbox, link, who == Who::Owner).await;
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, "gpudeck")]).into_response()
}

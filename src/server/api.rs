//! The HTTP routes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use aide::axum::ApiRouter;
use aide::axum::routing::{get_with, post_with};
use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::transform::TransformOperation;
use aide::{IntoApi, OperationInput, OperationOutput, UseApi};
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Query, Request, State};
use axum::http::StatusCode;
use axum::http::header::{CONNECTION, CONTENT_TYPE, UPGRADE};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json, Router};
use bytes::Bytes;
use futures_util::StreamExt;
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::access::{self, PeerPid, Permission, Principal, Standing};
use super::driver::{Driver, Setup};
use super::feed::Feeds;
use super::gate::{Turn, admit};
use super::queries::Queries;
use super::{links, logs};
use crate::api::{
    COMPLETE_HEADER, Command, Details, Frame, INCOMPLETE_HEADER, LogOrder, LogOrderQuery, LogQuery, Logged,
    OFFSET_HEADER, Progress, Reply, Selection, SettingView, Snapshot, Status, Timeline, TimelineQuery, UsageQuery,
    UserUsage, WaitQuery, limits,
};
use crate::channel;
use crate::link::Briefing;
use crate::mirror::alerts::{Patience, alerts};
use crate::model::text::joined;
use crate::model::{Error, ErrorKind, JobId, Role, Stream, TaskId};
use crate::report;

/// What a header's text can't hold as it is, besides bytes outside ASCII.
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
const NDJSON: &str = "application/x-ndjson";

pub struct Api {
    pub queries: Queries,
    pub feeds: Arc<Feeds>,
    pub setup: Arc<Setup>,
}

type Shared = State<Arc<Api>>;
type Asker = Extension<Principal>;
type Answer<T> = Result<Json<T>, Error>;
/// A response that a handler builds itself, and that is documented as a `T`.
type Built<T> = Result<UseApi<Response, T>, Error>;
type Params<T> = Result<Query<T>, QueryRejection>;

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

/// The OpenAPI document describes errors once, as every route's default response.
impl OperationOutput for Error {
    type Inner = Self;
}

/// A JSON body, whatever its content type says.
struct JsonBody<T>(T);

impl<T: DeserializeOwned, S: Sync + Send> FromRequest<S> for JsonBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, state: &S) -> Result<Self, Error> {
        let too_large = |error| Error::refused(format!("{error}; a request has at most {} bytes", limits::REQUEST));
        let parsed = serde_json::from_slice(&Bytes::from_request(request, state).await.map_err(too_large)?);
        parsed.map(Self).map_err(|error| Error::refused(format!("the request is not understood: {error}")))
    }
}

impl<T: JsonSchema> OperationInput for JsonBody<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        Json::<T>::operation_input(context, operation);
    }
}

#[derive(Deserialize, JsonSchema)]
struct DetailsPath {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
struct LoggedPath {
    job: String,
    stream: String,
}

fn summary(text: &'static str) -> impl Fn(TransformOperation) -> TransformOperation {
    move |operation| operation.summary(text)
}

fn describe_watch(operation: TransformOperation) -> TransformOperation {
    operation.summary("A snapshot, then deltas, one a line").response_with::<200, Json<Frame>, _>(|mut response| {
        let content = &mut response.inner().content;
        *content = content.drain(..).map(|(_, frames)| (NDJSON.into(), frames)).collect();
        response
    })
}

/// Every route, with the permission that it needs. No route exists without one.
pub fn routes() -> ApiRouter<Arc<Api>> {
    use Permission::{Change, Join, Read};
    const INTERNAL: &str = "Used by gpudeck's own processes; not a stable interface";
    const LOG: &str = "Part of a task's log. The headers gpudeck-offset, gpudeck-complete and gpudeck-incomplete say \
                       where it starts, whether it is the last, and why output is missing";
    let mut router = ApiRouter::new();
    for (path, permission, handler) in [
        ("/v1/status", Read, get_with(status, summary("The core's process and totals"))),
        ("/v1/snapshot", Read, get_with(snapshot, summary("The state"))),
        ("/v1/watch", Read, get_with(watch, describe_watch)),
        ("/v1/details/{id}", Read, get_with(details, summary("A job or a task"))),
        ("/v1/log", Read, get_with(log, summary(LOG))),
        ("/v1/log-order", Read, get_with(log_order, summary("How a task's two streams interleave"))),
        ("/v1/logged/{job}/{stream}", Read, get_with(logged, summary("Which of a job's tasks have a log"))),
        ("/v1/timeline", Read, get_with(timeline, summary("Who held each address when"))),
        ("/v1/usage", Read, get_with(usage, summary("GPU-hours by user"))),
        ("/v1/settings", Read, get_with(settings, summary("The settings in force"))),
        ("/v1/wait", Read, post_with(wait, summary("Wait up to 10 s for jobs or tasks to end"))),
        ("/metrics", Read, get_with(metrics, summary("Prometheus metrics"))),
        ("/v1/commands", Change, post_with(command, summary("Change something. Answered once it is synced"))),
        ("/v1/briefing", Join, get_with(briefing, summary(INTERNAL))),
        ("/v1/executor", Join, get_with(executor, summary(INTERNAL))),
    ] {
        let roles = Role::ALL.iter().filter(|&&role| Principal::bearer(role).check_route(permission).is_ok());
        let open_to = format!("Open to: the socket's owner, {}.", joined(roles, ", "));
        let turn = if ["/v1/watch", "/v1/wait"].contains(&path) { Turn::UntilRead } else { Turn::UntilAnswered };
        let guarded = handler.layer(from_fn_with_state((permission, turn), admit));
        router = router.api_route_with(path, guarded, |item| item.description(&open_to));
    }
    router
}

pub fn router(api: &Arc<Api>) -> Router {
    let no_route = async || Error::unknown("there is no such route");
    Router::from(routes()).fallback(no_route).layer(DefaultBodyLimit::max(limits::REQUEST)).with_state(api.clone())
}

async fn status(State(api): Shared, Extension(principal): Asker) -> Answer<Status> {
    let mut status = api.queries.handle.ask(|driver| Ok(driver.status())).await?;
    status.settings.retain(|key, _| principal.may_see_setting(key));
    Ok(Json(status))
}

async fn snapshot(
    State(api): Shared,
    Extension(principal): Asker,
    selection: Params<Selection>,
) -> Built<Json<Snapshot>> {
    let encode = |snapshot: Snapshot| Json(snapshot).into_response().into_api();
    api.queries.snapshot(selection?.0, &principal, encode).await
}

async fn watch(
    State(api): Shared,
    Extension(principal): Asker,
    selection: Params<Selection>,
) -> Result<Response, Error> {
    let frames = api.feeds.watch(selection?.0, principal)?;
    Ok(([(CONTENT_TYPE, NDJSON)], Body::from_stream(frames.map(Ok::<Bytes, Infallible>))).into_response())
}

async fn details(
    State(api): Shared,
    Extension(principal): Asker,
    Path(DetailsPath { id }): Path<DetailsPath>,
) -> Answer<Details> {
    api.queries.details(id.parse().map_err(Error::refused)?, &principal).await.map(Json)
}

async fn log(State(api): Shared, Extension(principal): Asker, query: Params<LogQuery>) -> Built<Bytes> {
    let Query(query) = query?;
    let task: TaskId = query.task.parse().map_err(Error::refused)?;
    access::check_logs(&principal, task.job, &api.queries.handle).await?;
    let chunk = logs::read(&api.queries, api.setup.home.logs(), query).await?;
    let position = [(OFFSET_HEADER, chunk.offset.to_string()), (COMPLETE_HEADER, chunk.complete.to_string())];
    let incomplete = chunk.incomplete.map(|why| [(INCOMPLETE_HEADER, utf8_percent_encode(&why, ESCAPED).to_string())]);
    Ok((position, incomplete, chunk.bytes).into_response().into_api())
}

async fn log_order(State(api): Shared, Extension(principal): Asker, query: Params<LogOrderQuery>) -> Answer<LogOrder> {
    let Query(query) = query?;
    let task: TaskId = query.task.parse().map_err(Error::refused)?;
    access::check_logs(&principal, task.job, &api.queries.handle).await?;
    logs::order(&api.queries, api.setup.home.logs(), query).await.map(Json)
}

async fn logged(
    State(api): Shared,
    Extension(principal): Asker,
    Path(LoggedPath { job, stream }): Path<LoggedPath>,
) -> Answer<Logged> {
    let stream: Stream = stream.parse().map_err(Error::refused)?;
    let job: JobId = job.parse().map_err(Error::refused)?;
    access::check_logs(&principal, job, &api.queries.handle).await?;
    logs::logged(&api.queries, api.setup.home.logs(), job, stream).await.map(Json)
}

async fn timeline(State(api): Shared, query: Params<TimelineQuery>) -> Answer<Timeline> {
    api.queries.timeline(query?.0).await.map(Json)
}

async fn usage(State(api): Shared, query: Params<UsageQuery>) -> Answer<Vec<UserUsage>> {
    api.queries.usage(query?.0).await.map(Json)
}

async fn settings(State(api): Shared, Extension(principal): Asker) -> Answer<Vec<SettingView>> {
    let mut settings = api.setup.config().listing();
    settings.retain(|setting| principal.may_see_setting(&setting.key));
    Ok(Json(settings))
}

async fn wait(
    State(api): Shared,
    Extension(principal): Asker,
    JsonBody(query): JsonBody<WaitQuery>,
) -> Answer<Progress> {
    principal.check_id_count(query.ids.len()).await?;
    api.queries.wait(query, &principal).await.map(Json)
}

async fn metrics(State(api): Shared, Extension(principal): Asker) -> Built<String> {
    let (selection, patience) = (
        Selection { limit: limits::EXECUTORS as usize, per_state: Some(0), history: Some(0), ..Selection::default() },
        Patience { idle: api.setup.config().alert_idle, request: api.setup.config().alert_request },
    );
    let text = api
        .queries
        .snapshot(selection, &principal, move |all| report::prometheus(&all, &alerts(&all, all.taken_at, patience)));
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text.await?).into_response().into_api())
}

async fn command(
    State(api): Shared,
    Extension(principal): Asker,
    Extension(peer): Extension<PeerPid>,
    JsonBody(mut command): JsonBody<Command>,
) -> Answer<Reply> {
    access::check_command(&principal, &mut command, &api.queries.handle).await?;
    if let Command::Submit(submission) = &mut command {
        peer.bound(submission)?;
        api.setup.config().conflicts(&submission.settings)?;
    }
    api.queries.handle.command(command).await.map(Json)
}

async fn briefing(State(api): Shared, query: Params<HashMap<String, String>>) -> Result<Response, Error> {
    let request = query?.0.get("request").map(|id| id.parse()).transpose().map_err(Error::refused)?;
    let shape =
        move |driver: &mut Driver| request.map(|id| Ok(driver.core().scheduler().shape_of(id)?.clone())).transpose();
    Ok(Json(Briefing { settings: api.setup.config().given(), shape: api.queries.handle.ask(shape).await? })
        .into_response())
}

async fn executor(State(api): Shared, Extension(principal): Asker, request: Request) -> Response {
    tokio::spawn(async move {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            let (link, on_host) = (channel::open(TokioIo::new(stream)), principal.standing == Standing::Owner);
            links::serve_executor(api.queries.handle.clone(), api.setup.clone(), link, on_host).await;
        }
    });
    (StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, "gpudeck")]).into_response()
}

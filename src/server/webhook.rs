//! `notify.webhook`: one POST for each job that ends, from a task of its own so that the core never waits for it.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::model::text::{printable, with_causes};
use crate::model::{JobId, TaskState};
use crate::record::JobRecord;
use crate::report::tally;

const TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many unsent messages, new ones are dropped.
const BACKLOG: usize = 1000;

struct Post {
    url: String,
    job: JobId,
    body: Value,
}

pub struct Webhook(mpsc::Sender<Post>);

impl Webhook {
    /// `warn` is told of each message that did not arrive.
    pub fn start(warn: impl Fn(String) + Send + 'static) -> Self {
        let (posts, mut receiver) = mpsc::channel::<Post>(BACKLOG);
        tokio::spawn(async move {
            while let Some(post) = receiver.recv().await {
                if let Err(why) = send(&post).await {
                    warn(failure(post.job, &why));
                }
            }
        });
        Self(posts)
    }

    pub fn job_ended(&self, url: &str, job: &JobRecord) -> Result<(), String> {
        // The end of an `--on-end` command is news only if it failed.
        if job.on_end_of.is_some() && job.counts.state() == TaskState::Succeeded {
            return Ok(());
        }
        let post = Post { url: url.into(), job: job.id, body: body(job) };
        self.0.try_send(post).map_err(|_| failure(job.id, &format!("{BACKLOG} earlier messages are still unsent")))
    }
}

fn failure(job: JobId, why: &str) -> String {
    format!("notify.webhook was not told of the end of job {job}: {why}")
}

/// Slack shows `text`, and ntfy shows `message`.
fn body(job: &JobRecord) -> Value {
    let state = job.counts.state();
    let mut message = format!("job {} ({}) {state}", job.id, printable(&job.name));
    if job.counts.total() > 1 {
        message += &format!(": {}", tally(job.counts));
    }
    // In Slack, `<!channel>` in a job's name would alert everyone.
    let text = message.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let user = job.user.as_ref().map(|user| &user.name);
    json!({"text": text, "message": message, "job": job.id, "name": job.name, "user": user, "state": state, "counts": job.counts})
}

async fn send(post: &Post) -> Result<(), String> {
    // A webhook's address is its password.
    let explain = |error: reqwest::Error| with_causes(&error.without_url());
    let builder = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    let builder = if post.url.starts_with("http:") { builder.tls_certs_only([]) } else { builder };
    // Reading the host's certificates would hold up the core's thread.
    let client = tokio::task::spawn_blocking(|| builder.build()).await.map_err(|error| error.to_string())?;
    let status = client.map_err(explain)?.post(&post.url).json(&post.body).send().await.map_err(explain)?.status();
    if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
}

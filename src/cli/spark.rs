//! The flags that attach to Spark.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::{Certificate, Url};

use super::Context;
use crate::model::{Error, Role};
use crate::source::Source;
use crate::source::spark::{Access, At, Credentials, EventLog, Live, Replay, web_url};

#[derive(Args)]
#[command(next_help_heading = "Spark")]
pub struct SparkArgs {
    /// Show Spark: the web UI of a driver, History Server or standalone master, or an event log
    #[arg(long, value_name = "URL|EVENT-LOG")]
    spark: Option<PathBuf>,
    /// Show an event log at this time, or this long after its start, such as 90s [default: its end]
    #[arg(long, value_name = "TIME", requires = "spark")]
    at: Option<At>,
    /// The application to show, where there are several
    #[arg(long, value_name = "ID", requires = "spark")]
    spark_app: Option<String>,
    /// A file that holds USER:PASSWORD for Spark's UI [or set GPUDECK_SPARK_BASIC]
    #[arg(long, value_name = "FILE", requires = "spark", conflicts_with = "spark_bearer_file")]
    spark_basic_file: Option<PathBuf>,
    /// A file that holds a bearer token for Spark's UI [or set GPUDECK_SPARK_BEARER]
    #[arg(long, value_name = "FILE", requires = "spark")]
    spark_bearer_file: Option<PathBuf>,
    /// Also trust the certificates in this PEM file
    #[arg(long, value_name = "FILE", requires = "spark")]
    spark_ca: Option<PathBuf>,
    /// Where the Spark plugin listens [default: where it says]
    #[arg(long, value_name = "URL", requires = "spark")]
    spark_plugin: Option<String>,
    /// A file that holds the plugin's token, to request and kill executors [or set GPUDECK_SPARK_PLUGIN_TOKEN]
    #[arg(long, value_name = "FILE", requires = "spark")]
    spark_plugin_token_file: Option<PathBuf>,
}

type Scheme = fn(&str) -> Result<Credentials, String>;

fn unusable(place: impl std::fmt::Display, why: impl std::fmt::Display) -> Error {
    Error::refused(format!("cannot use {place}: {why}"))
}

fn from_file(file: Option<&Path>, scheme: Scheme) -> Option<Result<Credentials, Error>> {
    let file = file?;
    let read = std::fs::read(file).map_err(|error| error.to_string());
    let parsed = read.and_then(|bytes| scheme(encoding_rs::UTF_8.decode(&bytes).0.trim()));
    Some(parsed.map_err(|why| unusable(file.display(), why)))
}

fn from_variable(name: &str, scheme: Scheme) -> Option<Result<Credentials, Error>> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(scheme(text.trim()).map_err(|why| unusable(name, why)))
}

fn authorities(file: &Path) -> Result<Vec<Certificate>, Error> {
    let bytes = std::fs::read(file).map_err(|error| unusable(file.display(), error))?;
    let found = Certificate::from_pem_bundle(encoding_rs::UTF_8.decode(&bytes).0.as_bytes());
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| unusable(file.display(), "it holds no PEM certificate"))
}

/// Whether text that names no file was meant as a URL.
fn is_host_and_port(text: &str) -> bool {
    text.split('/').next().and_then(|it| it.rsplit_once(':')).is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

impl SparkArgs {
    pub fn is_given(&self) -> bool {
        self.spark.is_some()
    }

    /// The source to show: Spark if `--spark` was given, else the core. Starts nothing.
    pub async fn or_core(&self, read_only: bool, context: &Context) -> Result<Arc<dyn Source>, Error> {
        let Some(place) = &self.spark else {
            let role = if read_only { Role::Viewer } else { Role::Operator };
            return Ok(Arc::new(context.core(role).await?.read_only(read_only)));
        };
        if context.connect.is_some() {
            return Err(Error::refused("give --spark or --connect, not both"));
        }
        let text = place.to_string_lossy();
        if let Some(path) = Url::parse(&text).ok().filter(|url| url.scheme() == "file") {
            self.replay(&path.to_file_path().map_err(|()| unusable(&text, "write file:///PATH"))?)
        } else if text.contains("://") {
            self.attach(&text).await
        } else if is_host_and_port(&text) && !place.exists() {
            self.attach(&format!("http://{text}")).await
        } else {
            self.replay(place)
        }
    }

    async fn attach(&self, url: &str) -> Result<Arc<dyn Source>, Error> {
        if self.at.is_some() {
            return Err(Error::refused("--at needs an event log; a URL shows the present"));
        }
        let credentials = from_file(self.spark_basic_file.as_deref(), Credentials::basic)
            .or_else(|| from_file(self.spark_bearer_file.as_deref(), Credentials::bearer))
            .or_else(|| from_variable("GPUDECK_SPARK_BASIC", Credentials::basic))
            .or_else(|| from_variable("GPUDECK_SPARK_BEARER", Credentials::bearer));
        let plugin_token = from_file(self.spark_plugin_token_file.as_deref(), Credentials::bearer)
            .or_else(|| from_variable("GPUDECK_SPARK_PLUGIN_TOKEN", Credentials::bearer));
        let access = Access {
            credentials: credentials.transpose()?,
            authorities: self.spark_ca.as_deref().map(authorities).transpose()?.unwrap_or_default(),
            plugin: self
                .spark_plugin
                .as_deref()
                .map(web_url)
                .transpose()
                .map_err(|it| unusable("--spark-plugin", it))?,
            plugin_token: plugin_token.transpose()?,
        };
        Ok(Arc::new(Live::open(web_url(url)?, self.spark_app.clone(), access).await?))
    }

    fn replay(&self, path: &Path) -> Result<Arc<dyn Source>, Error> {
        let log = EventLog::find(path, self.spark_app.as_deref())?;
        let style =
            ProgressStyle::with_template("reading the event log {wide_bar} {bytes} of {total_bytes}, {eta} left");
        // The bar draws on standard error, and only if that is a terminal.
        let bar = ProgressBar::new(log.size())
            .with_style(style.map_err(Error::failed)?)
            .with_finish(ProgressFinish::AndClear);
        Ok(Arc::new(Replay::read(log, self.at, &|bytes| bar.inc(bytes))?))
    }
}

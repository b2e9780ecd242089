//! `check`, `discover` and `settings`: what can be known with nothing started.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Serialize;
use strum::VariantNames;

use super::out::{self, Format};
use super::{Context, Outcome, block_on};
use crate::api::SettingView;
use crate::config::{self, Config, Key, Sources, SparkSettings};
use crate::device::{self, Checked};
use crate::model::check::{Component, Findings, Problem};
use crate::model::text::{joined, plural};
use crate::model::{Code, Error, GPU, Resources, Role};
use crate::source::Source;

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck check
  gpudeck check --conf executor.resource.gpu.amount=2 --conf task.resource.gpu.amount=0.25
  gpudeck check --strict --properties-file spark-defaults.conf --format json

Exits with 0 if the settings are accepted, and with 2 if they are refused.")]
pub struct CheckArgs {
    /// Whose addresses to show
    #[arg(long, default_value = "executor", value_parser = component())]
    component: Component,
    /// Take the component's addresses from this Spark resources file
    #[arg(long, value_name = "FILE")]
    resources_file: Option<PathBuf>,
    /// Answer for Spark itself: no built-in discovery, no gpudeck defaults, and Spark's narrower amounts
    #[arg(long)]
    strict: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

fn component() -> impl TypedValueParser<Value = Component> {
    PossibleValuesParser::new(Component::VARIANTS).try_map(|name| name.parse())
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck discover
  gpudeck discover fpga --conf worker.resource.fpga.addresses=f0,f1

For Spark, name a script that holds `exec gpudeck discover` as the discoveryScript.
If there are no addresses, it gives the cause and exits with 1.")]
pub struct DiscoverArgs {
    /// The resource's name
    #[arg(default_value = GPU)]
    resource: String,
}

#[derive(Args)]
#[command(after_help = "Examples:
  gpudeck settings
  gpudeck settings --all
  gpudeck settings --properties-file spark-defaults.conf --format json
  gpudeck settings --sample > config.toml")]
pub struct ListArgs {
    /// Also list the keys that are unset, and say what each key means
    #[arg(long, conflicts_with = "format")]
    all: bool,
    /// Print a config.toml with every key commented out
    #[arg(long, conflicts_with_all = ["all", "format"])]
    sample: bool,
    /// How to print the result
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
}

#[derive(Serialize)]
struct Answer<'a> {
    accepted: bool,
    #[serde(flatten)]
    detail: Detail<'a>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    warnings: &'a [String],
}

#[derive(Serialize)]
#[serde(untagged)]
enum Detail<'a> {
    Accepted { slots: Option<u64>, limiting_resource: Option<&'a str>, addresses: &'a Resources },
    Refused { errors: &'a [Problem] },
}

fn warn(findings: &Findings) {
    findings.warnings.iter().for_each(|warning| out::note(format_args!("warning: {warning}")));
}

pub fn check(args: CheckArgs, context: &Context) -> Outcome {
    let (sources, file, mut findings) = (context.sources.clone(), args.resources_file.as_deref(), Findings::default());
    let checked = if args.strict {
        let settings = SparkSettings::load(&sources, &context.home, &mut findings);
        device::check_strictly(&settings, args.component, file, &mut findings)
    } else {
        device::check(Config::examine(&sources, &context.home, &mut findings), args.component, file, &mut findings)
    };
    warn(&findings);
    let verdict = findings.verdict();
    if args.format == Format::Text {
        verdict?;
        return out::line(describe(args.component, &checked)).map(|()| 0);
    }
    let detail = match (&verdict, checked.fit.as_ref()) {
        (Ok(()), fit) => Detail::Accepted {
            slots: fit.map(|fit| fit.slots),
            limiting_resource: fit.map(|fit| fit.limit.as_str()),
            addresses: &checked.addresses,
        },
        (Err(_), _) => Detail::Refused { errors: &findings.problems },
    };
    out::json(&Answer { accepted: verdict.is_ok(), detail, warnings: &findings.warnings })?;
    Ok(verdict.map_or_else(|error| error.exit_code(), |()| 0))
}

fn describe(component: Component, checked: &Checked) -> String {
    let mut rows = Vec::new();
    match &checked.sizes {
        Some((executor, task)) => rows.extend([("executor", executor.to_string()), ("task", task.to_string())]),
        None if checked.addresses.is_empty() => rows.push(("addresses", "none".into())),
        None => {}
    }
    if let Some(fit) = checked.fit.as_ref().filter(|fit| !fit.limit.is_empty()) {
        rows.push(("slots", format!("{} at once on an executor, limited by {}", plural(fit.slots, "task"), fit.limit)));
    }
    rows.extend(checked.addresses.iter().map(|(name, list)| ("addresses", format!("{name}: {}", joined(list, ", ")))));
    let rows = rows.iter().map(|(label, text)| format!("\n  {label:9}  {}", crate::model::text::printable(text)));
    format!("The {component}'s settings are accepted.{}", joined(rows, ""))
}

pub fn discover(args: DiscoverArgs, context: &Context) -> Outcome {
    config::resource_name(&args.resource).map_err(Error::refused)?;
    let mut findings = Findings::default();
    let listing = device::discover(&context.config()?, &args.resource, &mut findings);
    warn(&findings);
    out::json(&listing?).map(|()| 0)
}

pub fn list(args: ListArgs, context: &Context) -> Outcome {
    if args.sample {
        return out::write(config::sample()).map(|()| 0);
    }
    let settings = block_on(effective_settings(context))?;
    match args.format {
        Format::Json => out::json(&settings)?,
        Format::Text if args.all => out::line(joined(Key::all().map(|key| explain(key, &settings)), "\n"))?,
        Format::Text => out::line(table(&settings))?,
    }
    Ok(0)
}

/// The running core's settings. With no core, or with flags, those that a new one would get.
async fn effective_settings(context: &Context) -> Result<Vec<SettingView>, Error> {
    if context.connect.is_none() && context.sources != Sources::default() {
        return Ok(context.config()?.listing());
    }
    match async { context.client(Role::Viewer)?.settings().await }.await {
        Err(error) if error.code == Code::NoCore && context.connect.is_none() => Ok(context.config()?.listing()),
        settings => {
            context.warn_if_settings_edited().await;
            settings
        }
    }
}

fn table(settings: &[SettingView]) -> String {
    let keys = settings.iter().map(|setting| setting.key.len()).max().unwrap_or(0);
    // One long path or list must not push every origin off the screen.
    let values =
        settings.iter().map(|setting| setting.value.len()).filter(|&width| width <= 24).max().unwrap_or(0).max(5);
    let row = |key: &str, value: &str, origin: &str| format!("{key:keys$}  {value:values$}  {origin}\n");
    let rows = settings.iter().map(|setting| row(&setting.key, &setting.value, &setting.origin));
    row("KEY", "VALUE", "FROM") + &rows.collect::<String>()
}

fn explain(key: &Key, settings: &[SettingView]) -> String {
    let own = settings.iter().filter(|setting| Key::find(&setting.key).is_some_and(|known| known.name == key.name));
    let lines = joined(own.map(|setting| format!("{} = {}  ({})", setting.key, setting.value, setting.origin)), "\n");
    format!("{}\n    {}", if lines.is_empty() { format!("{}  (unset)", key.name) } else { lines }, key.about)
}

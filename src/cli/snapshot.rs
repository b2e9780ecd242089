//! `snapshot`: the state, with no terminal.

use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use tokio::time::MissedTickBehavior;

use super::spark::SparkArgs;
use super::{Context, Outcome, block_on, out};
use crate::api::{Selection, Snapshot};
use crate::mirror::alerts::{Alert, AlertKind, Patience, alerts};
use crate::model::text::{joined, printable};
use crate::model::{Error, ErrorKind, TaskState};
use crate::report::{self, CsvTable, Length};
use crate::source::Source;
use crate::tui::{self, Fallback, Options};

const EXAMPLES: &str = "\
Examples:
  gpudeck snapshot                               who holds each GPU, what waits and why
  gpudeck snapshot --state failed --job 12       the tasks of job 12 that failed
  gpudeck snapshot --format json | jq .counts    exact counts, for a script
  gpudeck snapshot --format json --watch 5s      one object a line, every 5 seconds
  gpudeck snapshot --table jobs --all            GPU-hours by job, as CSV
  gpudeck snapshot --format svg > deck.svg       the console's picture
  gpudeck snapshot --fail-on idle,lost-gpu       exit 1 if a GPU is held but idle, or lost";

const FASTEST_WATCH: Duration = Duration::from_millis(10);
const PICTURE: (u16, u16) = (120, 36);

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct SnapshotArgs {
    #[command(flatten)]
    view: View,
    #[command(flatten)]
    spark: SparkArgs,
}

#[derive(Args, Default)]
struct View {
    /// [default: text, or csv with --table, or svg with --size or --theme]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// The table that CSV holds [default: tasks]
    #[arg(long, ignore_case = true)]
    table: Option<CsvTable>,
    /// The most rows in each list [default: 1000]
    #[arg(long, value_name = "N")]
    limit: Option<u32>,
    /// List everything
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Print again at this interval, such as 5s, until stopped
    #[arg(long, value_name = "EVERY", value_parser = interval)]
    watch: Option<Duration>,
    /// Exit 1 if there is an alert of one of these kinds
    #[arg(long, value_name = "KIND,...", value_delimiter = ',', num_args = 0..=1, default_missing_value = "any")]
    #[arg(ignore_case = true, value_parser = alert_kinds())]
    fail_on: Vec<Vec<AlertKind>>,
    /// Only tasks in this state: pending, running, succeeded, failed, cancelled or lost
    #[arg(long, help_heading = "Filters")]
    state: Option<TaskState>,
    /// Only this job and its tasks
    #[arg(long, value_name = "ID", help_heading = "Filters")]
    job: Option<String>,
    /// Only this executor and its tasks
    #[arg(long, value_name = "ID", help_heading = "Filters")]
    executor: Option<String>,
    /// Only jobs and tasks whose name contains this, in any letter case
    #[arg(long, value_name = "TEXT", help_heading = "Filters")]
    name: Option<String>,
    /// The picture's size in cells [default: 120x36]
    #[arg(long, value_name = "COLUMNSxROWS", value_parser = size, help_heading = "SVG")]
    size: Option<(u16, u16)>,
    /// The picture's theme [default: console.theme]
    #[arg(long, value_name = "NAME", help_heading = "SVG")]
    theme: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    Svg,
    Prometheus,
}

fn interval(text: &str) -> Result<Duration, String> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.or_else(|| humantime::parse_duration(text).ok()) {
        Some(every) if every >= FASTEST_WATCH => Ok(every),
        Some(_) => Err(format!("the shortest interval is {FASTEST_WATCH:?}")),
        None => Err("write an interval like 5s, 500ms or 1m".into()),
    }
}

fn size(text: &str) -> Result<(u16, u16), String> {
    let cells = |count: &str| count.trim().parse().ok().filter(|count| (1..=1000).contains(count));
    let size = text.split_once(['x', 'X', '×']).and_then(|(columns, rows)| cells(columns).zip(cells(rows)));
    size.ok_or_else(|| "write a size like 120x36, with 1 to 1000 cells each way".into())
}

fn alert_kinds() -> impl TypedValueParser<Value = Vec<AlertKind>> {
    PossibleValuesParser::new(["any"].into_iter().chain(AlertKind::ALL.iter().map(|kind| kind.name()))).map(|word| {
        let named = |kind: &AlertKind| ["any", kind.name()].iter().any(|name| name.eq_ignore_ascii_case(&word));
        AlertKind::ALL.iter().copied().filter(named).collect()
    })
}

pub fn run(args: SnapshotArgs, context: &Context) -> Outcome {
    if args.view.table.is_some() && args.view.format() != Format::Csv {
        return Err(Error::refused("--table chooses the table of --format csv; leave out --table or --format"));
    }
    if args.view.styles_a_picture() && args.view.format() != Format::Svg {
        return Err(Error::refused("--size and --theme are for --format svg"));
    }
    block_on(async { args.view.show(&*args.spark.or_core(false, context).await?, context).await })
}

/// What `gpudeck` prints when it has no terminal.
pub async fn print_text(source: &dyn Source, context: &Context) -> Outcome {
    View::default().show(source, context).await
}

/// What one query of a source gave.
struct Sample {
    selected: Snapshot,
    /// Every executor and request, where `selected` leaves some out.
    whole: Option<Snapshot>,
    alerts: Vec<Alert>,
}

/// Enough for the alerts and the totals, at a cost that doesn't depend on the queue.
fn overview(limit: usize) -> Selection {
    Selection { limit, per_state: Some(0), ..Selection::default() }
}

fn lacks_addresses(snapshot: &Snapshot) -> bool {
    snapshot.summary.cut.iter().any(|list| ["executors", "workers", "requests"].contains(&list.as_str()))
}

impl View {
    fn format(&self) -> Format {
        let implied = self.table.map(|_| Format::Csv).or(self.styles_a_picture().then_some(Format::Svg));
        self.format.or(implied).unwrap_or(Format::Text)
    }

    fn styles_a_picture(&self) -> bool {
        self.size.is_some() || self.theme.is_some()
    }

    /// The user said which rows, or how many.
    fn is_chosen(&self) -> bool {
        self.all || self.limit.is_some() || self.is_filtered()
    }

    fn is_filtered(&self) -> bool {
        self.state.is_some() || self.job.is_some() || self.executor.is_some() || self.name.is_some()
    }

    fn selection(&self) -> Selection {
        // The picture adds up its own totals, so it needs every executor.
        let usual = if self.format() == Format::Svg { tui::watched() } else { Selection::default() };
        let lists_tasks = match self.format() {
            Format::Text => self.is_chosen(),
            Format::Json => true,
            Format::Csv => self.table.unwrap_or_default() == CsvTable::Tasks,
            Format::Svg | Format::Prometheus => false,
        };
        Selection {
            user: None,
            limit: if self.all { Selection::ALL } else { self.limit.map_or(usual.limit, |limit| limit as usize) },
            per_state: (!lists_tasks).then_some(0),
            history: (self.format() == Format::Text && !lists_tasks).then_some(20),
            state: self.state,
            job: self.job.clone(),
            executor: self.executor.clone(),
            name: self.name.clone(),
        }
    }

    async fn sample(&self, source: &dyn Source, patience: Patience) -> Result<Sample, Error> {
        let (selection, usual) = (self.selection(), Selection::default().limit);
        let narrow = self.is_filtered() || (selection.limit < usual);
        let selected = source.snapshot(selection).await?;
        let mut whole = if narrow { Some(source.snapshot(overview(usual)).await?) } else { None };
        if lacks_addresses(whole.as_ref().unwrap_or(&selected)) {
            whole = Some(source.snapshot(overview(Selection::ALL)).await?);
        }
        let widest = whole.as_ref().unwrap_or(&selected);
        let alerts = alerts(widest, widest.taken_at, patience);
        Ok(Sample { selected, whole, alerts })
    }

    fn print(&self, sample: &Sample, first: bool, context: &Context) -> Result<(), Error> {
        let Sample { selected, whole, alerts } = sample;
        let whole = whole.as_ref().unwrap_or(selected);
        match self.format() {
            Format::Text => {
                let length = if self.is_chosen() { Length::Full } else { Length::Brief };
                out::write([if first { "" } else { "\n" }, &report::text(selected, whole, alerts, length)].concat())
            }
            Format::Json => out::write(report::json(selected, alerts).map_err(Error::failed)?),
            Format::Csv => {
                let table = self.table.unwrap_or_default();
                let cut = joined(selected.summary.cut.iter().filter(|list| table.lists().contains(&&***list)), ", ");
                if first && !cut.is_empty() {
                    out::note(format_args!("gpudeck: cut at the limit: {cut}; --limit N or --all lists more"));
                }
                out::write(report::csv(selected, alerts, table, first).map_err(Error::failed)?)
            }
            Format::Svg => {
                let options = Options::load(
                    &context.usable_config()?,
                    &context.preferences(),
                    self.theme.as_deref(),
                    Fallback::FULL,
                )?;
                out::write(tui::svg(selected, options, self.size.unwrap_or(PICTURE)))
            }
            Format::Prometheus => {
                out::write(report::prometheus(if self.is_chosen() { selected } else { whole }, alerts))
            }
        }
    }

    /// Names the alerts that `--fail-on` asks about, and returns whether there were any.
    fn fails(&self, sample: &Sample) -> bool {
        let fatal = sample.alerts.iter().filter(|alert| self.fail_on.iter().any(|kinds| kinds.contains(&alert.kind)));
        let tell = |alert: &&Alert| {
            out::note(format_args!("gpudeck: {}: {}", alert.kind.name(), printable(&alert.message)));
        };
        fatal.inspect(tell).count() > 0
    }

    async fn show(&self, source: &dyn Source, context: &Context) -> Outcome {
        let config = context.usable_config()?;
        context.warn_if_settings_edited().await;
        let patience = Patience { idle: config.alert_idle, request: config.alert_request };
        let mut sample = self.sample(source, patience).await?;
        self.print(&sample, true, context)?;
        let Some(every) = self.watch else { return Ok(self.fails(&sample).into()) };
        let mut ticks = tokio::time::interval(every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks.tick().await;
        while !self.fails(&sample) {
            let mut away = false;
            sample = loop {
                ticks.tick().await;
                match self.sample(source, patience).await {
                    Ok(sample) => break sample,
                    Err(error) if error.kind != ErrorKind::Unreachable => return Err(error),
                    Err(_) if away => {}
                    Err(error) => {
                        away = true;
                        out::note(format_args!("gpudeck: {error}; still watching"));
                    }
                }
            };
            if away {
                out::note("gpudeck: the source is back");
            }
            self.print(&sample, false, context)?;
        }
        Ok(1)
    }
}

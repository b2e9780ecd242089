//! The benchmark suite: the real binary beside the floor and the peer. `docs/performance.md` has the method.
//!
//! A row panics when its work was not really done. A missed target is a result, not a failure.

mod alone;
mod deck;
mod figures;
mod floor;
mod peer;
mod screen;
mod spark;
mod system;
mod versus;
mod wide;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;

use clap::Parser;
use gpudeck::model::text::joined;

type Row = (&'static str, fn(&Plan));

const ROWS: &[Row] = &[
    ("burst", versus::burst),
    ("round-trip", versus::round_trip),
    ("hand-over", versus::hand_over),
    ("million", versus::million),
    ("change", alone::change),
    ("cold-start", alone::cold_start),
    ("idle", alone::idle),
    ("placing", alone::placing),
    ("each-line", alone::each_line),
    ("spark-log", spark::against_history_server),
    ("wide-waiting", wide::waiting),
    ("wide-cancelled", wide::cancelled),
    ("wide-finished", wide::finished),
    ("wide-shapes", wide::shapes),
    ("wide-chain", wide::chain),
    ("wide-log", wide::log),
    ("wide-viewers", wide::viewers),
    ("wide-executors", wide::executors),
    ("wide-spark", wide::spark),
];

/// Time gpudeck. GPUDECK_BENCH_BINARY names another binary to test.
#[derive(Parser)]
#[command(name = "cargo bench --")]
pub struct Plan {
    /// Only the rows whose names start with one of these
    rows: Vec<String>,
    /// Small sizes and few rounds: shows that each row works, and judges no target
    #[arg(long)]
    quick: bool,
    /// Print the rows' names
    #[arg(long)]
    list: bool,
    /// Cargo passes this for `cargo bench`, and not for `cargo test --benches`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Plan {
    pub fn size(&self, full: usize, quick: usize) -> usize {
        if self.quick { quick } else { full }
    }

    fn wants(&self, row: &str) -> bool {
        self.rows.is_empty() || self.rows.iter().any(|start| row.starts_with(start))
    }
}

fn main() -> ExitCode {
    if !std::env::args().any(|arg| arg == "--bench") {
        return ExitCode::SUCCESS;
    }
    let plan = Plan::parse();
    let chosen: Vec<&Row> = ROWS.iter().filter(|(name, _)| plan.wants(name)).collect();
    if plan.list || chosen.is_empty() {
        println!("speed has these rows: {}", joined(ROWS.iter().map(|(name, _)| name), " "));
        return ExitCode::SUCCESS;
    }
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "the provider that the product is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    system::catch_interrupts();
    println!("gpudeck: {}\nmachine: {}", deck::binary().display(), system::describe());
    println!("Each figure is a median, with its 10th and 90th percentiles in brackets.");
    let mut broken = Vec::new();
    for (name, row) in chosen.into_iter().take_while(|_| !system::is_interrupted()) {
        print!("\n{name}: ");
        if catch_unwind(AssertUnwindSafe(|| row(&plan))).is_err() {
            broken.push(name);
        }
    }
    if !plan.quick {
        println!("\n{}", figures::score());
    }
    if !broken.is_empty() {
        println!("\nThese rows did not finish their work: {}", joined(&broken, ", "));
    }
    ExitCode::from(u8::from(!broken.is_empty()))
}

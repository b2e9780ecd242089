//! Makes the pictures in `assets/`: the real console in a pty, on a real core with real tasks. Only the
//! readings are made up, by the stand-in for NVIDIA's library, to suit the tasks that hold each card.

use std::process::Command;
use std::time::Duration;

use gpudeck::tui::svg_of;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Modifier};

use super::pty::Pty;
use crate::harness::{BINARY, Ran, eventually, row};
use crate::resources::machine::{Machine, cards};

const SETTINGS: &str = r#"
executor.resource.gpu.amount = 4
executor.cores = 32
worker.cores = 64
alerts.idleAfter = "30s"
telemetry.interval = "500ms"
"#;

/// Leaves its pid for the stand-in, and runs for about `$1` seconds. Task 6.2 fails.
const TASK: &str =
    r#"echo $$ > "pid.$GPUDECK_TASK"; sleep $(($1 + GPUDECK_INDEX * 5 % 9)); [ "$GPUDECK_TASK" != 6.2 ]"#;

/// A job's name, options and seconds, and a task's percent of a GPU and gibibytes on it.
const JOBS: [(&str, &str, u32, f64, u64); 9] = [
    ("finetune", "--gpus 2", 600, 99.0, 71),
    ("notebook", "--gpus 1", 600, 0.0, 38),
    ("distil", "--gpus 1", 28, 82.0, 52),
    ("serve", "--gpus 1/4 --array 1-3", 600, 12.0, 9),
    ("embed", "--gpus 1/3 --array 1-15", 8, 28.0, 7),
    ("render", "--gpus 1 --array 1-4", 14, 90.0, 24),
    ("sweep", "--gpus 1/2 --array 1-200", 11, 44.0, 17),
    ("evaluate", "--gpus 1 --after 1", 30, 60.0, 12),
    ("pretrain", "--gpus 4 --priority=-1", 600, 99.0, 76),
];

fn readings(machine: &Machine, second: u32) -> String {
    let snapshot = machine.deck.snapshot();
    let executors = snapshot["executors"].as_array().unwrap();
    let mut state = cards(8).replace("Stand-in 80GB", "H100 80GB");
    for view in executors.iter().flat_map(|executor| executor["resources"]["gpu"].as_array().unwrap()) {
        let card: u32 = view["address"].as_str().unwrap().parse().unwrap();
        let (mut busy, mut memory, mut processes) = (0.0, 0, String::new());
        for id in view["tasks"].as_array().unwrap().iter().map(|id| id.as_str().unwrap()) {
            let job = JOBS.iter().find(|job| row(&snapshot, "tasks", id)["name"] == job.0).unwrap();
            (busy, memory) = (busy + job.3, memory + (job.4 << 30));
            if let Ok(pid) = machine.deck.read(&format!("pid.{id}")).trim().parse::<u32>() {
                processes += &format!(" {pid} {}", job.4 << 30);
            }
        }
        let busy = (busy * (1.0 - 0.45 * (f64::from(second + card / 2 * 5) / 5.0).sin().powi(12))) as u32;
        state += &format!(
            "{card}.utilisation {busy}\n{card}.memory {memory} {}\n{card}.temperature {}\n{card}.power {}\n{card}.processes{processes}\n",
            80u64 << 30,
            33 + busy * 2 / 5,
            70_000 + busy * 6000
        );
    }
    state
}

fn save(pty: &Pty, name: &str) {
    // Each frame ends with the end of a synchronised update.
    let screen = eventually("a whole frame", || pty.written().ends_with("\x1b[?2026l").then(|| pty.cells()));
    let colour = |colour| match colour {
        vt100::Color::Default => Color::Reset,
        vt100::Color::Idx(index) => Color::Indexed(index),
        vt100::Color::Rgb(r, g, b) => Color::Rgb(r, g, b),
    };
    let mut buffer = Buffer::empty(Rect::new(0, 0, screen.size().1.get(), screen.size().0.get()));
    for at in buffer.area.positions() {
        let (seen, cell) = (screen.cell(at.y, at.x).unwrap(), &mut buffer[at]);
        cell.set_symbol(if seen.has_contents() { seen.contents() } else { " " });
        (cell.fg, cell.bg) = (colour(seen.fgcolor()), colour(seen.bgcolor()));
        cell.modifier.set(Modifier::BOLD, seen.bold());
        cell.modifier.set(Modifier::UNDERLINED, seen.underline());
    }
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("assets");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join(name), svg_of(&buffer, buffer[(0, 0)].bg)).unwrap();
}

#[test]
#[ignore = "rewrites assets/, and takes a minute and a half"]
fn make() {
    let machine = Machine::new(SETTINGS, &cards(8));
    // A namespace of its own keeps this machine's name out of the pictures.
    let (mut start, usual) = (Command::new("unshare"), machine.command(""));
    start.args(["--map-root-user", "--uts", "sh", "-c", r#"hostname node1 && exec "$0" core start"#, BINARY]);
    for (name, value) in usual.get_envs() {
        match value {
            Some(value) => start.env(name, value),
            None => start.env_remove(name),
        };
    }
    Ran::from(start.output().unwrap()).ok();
    let pty = Pty::spawn(machine.command("--conf console.theme=dark").env("COLORTERM", "truecolor"));
    pty.resize(150, 44).sees("2 of 2 wanted");
    for (name, options, seconds, ..) in JOBS {
        machine.sh(&format!("submit --name {name} {options} -- sh -c '{TASK}' {name} {seconds}")).ok();
    }
    machine.sh("executor request").ok();
    for second in 0..70 {
        machine.set(&readings(&machine, second));
        std::thread::sleep(Duration::from_secs(1));
    }
    save(pty.sees("held but idle"), "console.svg");
    save(pty.send("6").sees("1.0 finetune (running"), "timeline.svg");
    pty.send("1T").sees("theme: light").loses("theme: light").resize(80, 24).sees("5 Execs").sees("q quit");
    save(&pty, "small.svg");
}

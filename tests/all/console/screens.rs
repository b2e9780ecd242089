//! What every view looks like, and that none breaks on a small window, a plain terminal or hostile text.

use gpudeck::api::Snapshot;
use gpudeck::tui::{Depth, Fallback, svg_of};
use ratatui::style::Color;

use super::rig::{Rig, options};
use super::scenes::{fleet, no_gpus, node, spark_log};

/// Every view and dialog, and the keys that lead to it on `node`.
pub const VIEWS: [(&str, &str); 25] = [
    ("deck", ""),
    ("task_selected", "tab tab j"),
    ("zoom_out", "z"),
    ("zoom_out_twice", "z z"),
    ("cards_full", "Z Z Z f"),
    ("gpus", "2"),
    ("tasks", "3"),
    ("jobs", "4"),
    ("executors", "5"),
    ("timeline", "6 j j h h"),
    ("events", "7"),
    ("settings", "8"),
    ("alerts", "!"),
    ("address", "enter"),
    ("task", "3 enter"),
    ("job", "4 j enter"),
    ("executor", "5 j enter"),
    ("request", "tab enter"),
    ("log", "L"),
    ("help", "?"),
    ("filter", "/ s w e"),
    ("kill", "5 j ctrl-d"),
    ("cancel", "4 j c"),
    ("request_form", "n"),
    ("submit_form", "a"),
];

/// Gives the graphs something to show.
fn with_history(rig: &mut Rig, seconds: usize) {
    let real = rig.snapshot.clone();
    for second in 0..seconds {
        rig.change(|snapshot| {
            *snapshot = real.clone();
            let views = snapshot.executors.iter_mut().flat_map(|executor| executor.resources.values_mut().flatten());
            for (at, device) in views.filter_map(|view| view.device.as_mut()).enumerate() {
                let dip = (((second + at * 5) as f64 / 4.0).sin().powi(8) * 45.0) as u32;
                device.utilisation = device.utilisation.map(|busy| busy.saturating_sub(dip));
            }
        })
        .wait(1);
    }
    rig.change(|snapshot| *snapshot = real).wait(0);
}

/// With `GPUDECK_PICTURES` set to a folder, each screen is also written there as SVG, dark and light.
fn check(name: &str, snapshot: &Snapshot, keys: &str, size: (u16, u16)) -> String {
    let drawn = |theme, seconds| {
        let mut rig = Rig::with(snapshot.clone(), options(theme, Fallback::FULL), (1, 1));
        with_history(&mut rig, seconds);
        rig.size = size;
        rig.change(|_| {}).press(keys);
        rig
    };
    if let Ok(folder) = std::env::var("GPUDECK_PICTURES") {
        for theme in ["default", "light"] {
            let buffer = drawn(theme, if snapshot.executors.len() < 9 { 100 } else { 1 }).buffer();
            let path = format!("{folder}/{name}-{}-{theme}.svg", size.0);
            std::fs::write(path, svg_of(&buffer, buffer[(0, 0)].bg)).unwrap();
        }
    }
    drawn("default", 2).screen().replace(env!("CARGO_PKG_VERSION"), "x.y.z")
}

#[test]
fn every_view_looks_as_it_should() {
    let shown = |size| VIEWS.map(|(name, keys)| format!("{name}\n{}", check(name, &node(), keys, size)));
    insta::assert_snapshot!("small", shown((80, 24)).join("\n"));
    let large = shown((200, 50));
    insta::assert_snapshot!("large", [&large[0][..], &large[2], &large[9]].join("\n"));
}

#[test]
fn other_sources_look_as_they_should() {
    let screens = [
        check("spark", &spark_log(), "", (80, 24)),
        check("spark_executors", &spark_log(), "5", (80, 24)),
        check("no_gpus", &no_gpus(), "", (80, 24)),
        check("fleet", &fleet(100), "", (80, 24)),
        check("rack", &fleet(24), "", (200, 50)),
    ];
    insta::assert_snapshot!("sources", screens.join("\n"));
}

#[test]
fn a_thousand_executors_fit_on_one_screen() {
    let screen = check("thousand", &fleet(1000), "f", (200, 50));
    let map = screen.lines().filter(|line| line.starts_with('│') && !line.contains("held"));
    assert_eq!(map.flat_map(str::chars).filter(|symbol| "■▪□·".contains(*symbol)).count(), 8000, "{screen}");
}

#[test]
fn no_view_breaks_however_small_the_window() {
    let lengths = [0, 1, 2, 3, 4, 5, 7, 10, 14, 17, 21, 40];
    for (snapshot, (_, keys)) in
        VIEWS.map(|view| (node(), view)).into_iter().chain([(spark_log(), VIEWS[0]), (no_gpus(), VIEWS[0])])
    {
        let mut rig = Rig::new(snapshot);
        rig.press(keys);
        for size in
            lengths.into_iter().flat_map(|width| lengths.map(|height| (width, height))).chain([(300, 2), (160, 17)])
        {
            rig.size = size;
            rig.press("down up");
        }
        rig.size = (80, 24);
        rig.sees("gpudeck");
    }
}

#[test]
fn a_plain_terminal_gets_only_what_it_has() {
    for (_, keys) in VIEWS {
        let drawn = |depth, ascii| {
            Rig::with(node(), options("dark", Fallback { depth, ascii }), (120, 40)).press(keys).buffer().content
        };
        for cell in drawn(Depth::None, true) {
            assert!(cell.symbol().is_ascii() && (cell.fg, cell.bg) == (Color::Reset, Color::Reset), "{keys}: {cell:?}");
        }
        let colours = drawn(Depth::Sixteen, false).into_iter().flat_map(|cell| [cell.fg, cell.bg]);
        assert!(colours.into_iter().all(|colour| !matches!(colour, Color::Rgb(..) | Color::Indexed(_))), "{keys}");
    }
    let mut rig = Rig::with(node(), options("monochrome", Fallback { depth: Depth::None, ascii: true }), (80, 24));
    insta::assert_snapshot!("ascii", rig.screen());
}

#[test]
fn hostile_text_stays_text_in_every_view() {
    let hostile = "\x1b[2J\x07\u{9b}\u{202e}\r学<script>&\x1b]0;x\x07";
    let mut text = serde_json::to_string(&node()).unwrap();
    for word in ["node1", "finetune", "sweep", "notebook", "blender", "H100", "free", "requested r4"] {
        text = text.replace(word, serde_json::to_string(hostile).unwrap().trim_matches('"'));
    }
    for (name, keys) in VIEWS {
        let mut rig = Rig::with(serde_json::from_str(&text).unwrap(), options("default", Fallback::FULL), (200, 50));
        rig.log = format!("{hostile}\n\x1b]52;c;eA==\x07 \x1b[?1049l \x1bc \x08\x00\n").repeat(3);
        let screen = rig.press(keys).sees("\\u{1b}[2J").screen();
        assert!(!screen.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'), "{name}: {screen:?}");
        assert!(!svg_of(&rig.buffer(), Color::Reset).contains("<script"), "{name}");
    }
}

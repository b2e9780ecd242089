//! What keys and clicks do, and what they never do.

use crossterm::event::{Event as Input, MouseButton, MouseEventKind};
use gpudeck::api::{Ability, ApplicationView, Command, Frame, Reply, ViewCommand};
use gpudeck::model::{Error, TaskState};
use gpudeck::tui::{Event, Fallback, Subscription};
use proptest::prelude::*;

use super::rig::{Rig, options};
use super::scenes::{ago, fleet, no_gpus, node, spark_log};
use super::screens::VIEWS;

fn ids(id: &str) -> Vec<String> {
    vec![id.into()]
}

fn kill(id: &str, force: bool, replace: bool) -> Command {
    Command::Kill { ids: ids(id), force, replace }
}

fn every_key() -> Vec<String> {
    let named = "enter esc tab backtab up down left right pageup pagedown home end space backspace ctrl-d ctrl-c f1";
    ('!'..='~').map(String::from).chain(named.split(' ').map(String::from)).collect()
}

#[test]
fn each_action_sends_its_command() {
    for (keys, command) in [
        ("n enter", Command::Request { count: 1, gpus: None }),
        ("n 3 tab 1 enter", Command::Request { count: 3, gpus: Some(1) }),
        ("t 0 enter", Command::Target { count: 0 }),
        ("ctrl-d y", kill("1", true, false)),
        ("5 j R right enter", kill("2", true, true)),
        ("2 D y", Command::Drain { ids: ids("1") }),
        ("tab W y", Command::Withdraw { ids: ids("r4") }),
        ("c y", Command::Cancel { ids: ids("12.0") }),
        ("backtab j c y", Command::Cancel { ids: ids("13") }),
        ("3 G k r y", Command::Retry { ids: ids("13.3") }),
        ("3 j p - 5 enter", Command::Prioritise { id: "13".into(), priority: -5 }),
        ("backtab j H", Command::Hold { ids: ids("13") }),
        ("P", Command::Pause { paused: true }),
    ] {
        assert_eq!(Rig::new(node()).press(keys).sent, [command], "{keys}");
    }
}

#[test]
fn the_key_that_holds_a_job_releases_a_held_one() {
    let mut rig = Rig::new(node());
    rig.change(|snapshot| {
        snapshot.jobs.iter_mut().for_each(|job| job.reason_code = Some(gpudeck::model::ReasonCode::Held))
    });
    assert_eq!(rig.press("backtab j H").sent, [Command::Release { ids: ids("13") }]);
}

#[test]
fn a_confirmation_names_its_victims_and_starts_on_cancel() {
    let mut rig = Rig::new(node());
    rig.press("5 G ctrl-d").sees("Kill executor 3 on node1?").sees("14.0 notebook").sees("17.2 embed");
    rig.press("enter").lacks("Kill executor").press("ctrl-d ctrl-d ctrl-y esc");
    assert_eq!(rig.sent, []);
}

#[test]
fn a_confirmation_hits_its_id_or_nothing_when_rows_move() {
    let mut rig = Rig::new(node());
    rig.press("5 j ctrl-d").change(|snapshot| _ = snapshot.executors.remove(0)).press("y");
    assert_eq!(rig.sent, [kill("2", true, false)]);
    rig.press("ctrl-d").change(|snapshot| _ = snapshot.executors.remove(0)).sees("It ended").press("y");
    assert_eq!(rig.sent.len(), 1);
}

#[test]
fn a_kill_is_forced_only_when_tasks_were_named() {
    let mut rig = Rig::new(node());
    rig.change(|snapshot| (snapshot.executors[0].running, _) = (0, snapshot.tasks.remove(0)));
    assert_eq!(rig.press("ctrl-d").sees("No task is").press("y").sent, [kill("1", false, false)]);
}

#[test]
fn read_only_sends_nothing_for_any_key_in_any_view() {
    let keys = every_key();
    for (_, view) in VIEWS {
        let mut options = options("default", Fallback::FULL);
        options.read_only = true;
        let mut rig = Rig::with(node(), options, (1, 1));
        for key in &keys {
            rig.press(&format!("esc 1 g {view} {key} y enter"));
        }
        assert_eq!(rig.sent, [], "{view}");
        rig.size = (200, 50);
        rig.press("esc 1").sees("read-only").lacks("kill").press("?").sees("the next theme").lacks("kill");
    }
}

#[test]
fn what_a_source_cannot_do_is_hidden_and_explained() {
    let mut rig = Rig::new(node());
    rig.change(|snapshot| _ = snapshot.summary.source.cannot.insert(Ability::Kill, "this is a viewer's token".into()));
    assert_eq!(rig.lacks("kill").press("ctrl-d").sees("this is a viewer's token").press("y").sent, []);
}

#[test]
fn an_action_shows_that_it_is_in_progress_and_then_its_result() {
    let mut rig = Rig::new(node());
    rig.press("D y").sees("draining executor 1…");
    rig.event(Event::Replied(1, Ok(Reply { message: "executor 1 is draining".into(), ids: Vec::new() })));
    rig.sees("✓ executor 1 is draining").wait(7).lacks("✓");
}

#[test]
fn a_refused_form_keeps_what_was_typed() {
    let mut rig = Rig::new(node());
    rig.press("a").write("sh -c 'a && b' \"c d\"").press("tab").write("1.5").press("enter").sees("not whole");
    rig.press("ctrl-u 4 enter enter").event(Event::Replied(1, Err(Error::refused("executors have 2"))));
    rig.sees("executors have 2").sees("sh -c 'a && b'");
    let [Command::Submit(submission)] = &rig.sent[..] else { panic!("{:?}", rig.sent) };
    assert_eq!(submission.program.args, ["sh", "-c", "a && b", "c d"].map(Into::into));
    assert_eq!(submission.resources["gpu"].to_string(), "4");
    rig.press("esc a").write("ls | wc").press("enter").sees("| needs a shell");
}

#[test]
fn a_paste_is_text_and_never_keys() {
    let mut rig = Rig::new(node());
    for view in ["", "ctrl-d", "esc a"] {
        rig.press(view).event(Event::Input(Input::Paste("Kyq\n".into())));
    }
    assert!(rig.sees("Kyq").sent.is_empty() && !rig.quit);
}

#[test]
fn a_wasted_gpus_log_is_three_keys_away() {
    Rig::new(node()).press("! j L").sees("Log of 14.0").sees("saving  85%").lacks("40%");
}

#[test]
fn one_key_goes_round_the_gpus_that_are_held_but_idle() {
    Rig::new(node()).press("7 i L").sees("Log of 14.0");
    let mut rig = Rig::new(fleet(12));
    rig.press("i").sees("executor 5 · GPU 1").press("i").sees("executor 10 · GPU 2").press("i").sees("executor 5 ·");
    Rig::new(fleet(2)).press("i").sees("every held GPU is busy");
    Rig::new(spark_log()).press("i").sees("no GPU says how busy");
}

#[test]
fn a_log_follows_its_end_until_it_is_scrolled() {
    let mut rig = Rig::new(node());
    rig.press("L g").sees("step   1 ").sees("scrolled").log += "\nnews";
    rig.wait(1).lacks("news").press("G").sees("news").press("/ 5 9").sees("step  59").lacks("step  58");
}

#[test]
fn selecting_a_task_highlights_its_addresses_and_the_reverse() {
    let mut rig = Rig::new(node());
    rig.press("j").sees("› B   13.4").sees("› C   13.5").lacks("› A");
    rig.press("tab tab j").sees("B■■").sees("C██");
}

#[test]
fn a_task_keeps_its_letter_and_the_cursor_its_task() {
    let mut rig = Rig::new(node());
    rig.press("tab tab j j").change(|snapshot| _ = snapshot.tasks.drain(..2)).sees("▸ C   13.5");
}

#[test]
fn tables_sort_by_value_and_filter_by_words() {
    let mut rig = Rig::new(node());
    rig.press("2").click("BUSY").click("BUSY").press("enter").sees("GPU 4 on node1");
    rig.press("3 /").write("SWEEP !running").sees("13.3").lacks("13.4").sees("2 shown").press("esc").sees("13.4");
}

#[test]
fn a_filter_reaches_tasks_beyond_the_listed() {
    let (mut rig, mut found) = (Rig::new(node()), node());
    rig.press("3 /").write("13 failed").press("enter");
    let [Subscription::Search(selection)] = &rig.app.subscriptions()[..] else { panic!("no search") };
    assert_eq!((selection.job.as_deref(), selection.state), (Some("13"), Some(TaskState::Failed)));
    found.tasks[8].id = "13.9001".into();
    rig.event(Event::SearchResults(Frame::Snapshot(Box::new(found))));
    rig.sees("13.9001").sees("13.3").press("esc").lacks("13.9001");
}

#[test]
fn a_source_that_is_gone_or_silent_is_stale_until_it_is_back() {
    let mut rig = Rig::new(node());
    rig.press("ctrl-d").event(Event::Frame(Err(Error::unreachable("the core stopped"))));
    rig.wait(42).sees("STALE 42s").sees("the core stopped").sees("node1 running").press("y n enter");
    assert_eq!(rig.sent, []);
    rig.change(|_| {}).lacks("STALE").wait(5).sees("live").wait(10).sees("STALE 15s");
}

#[test]
fn esc_goes_back_and_never_quits() {
    for (_, view) in VIEWS {
        let mut rig = Rig::new(node());
        assert!(!rig.press(view).press("esc esc esc esc").sees("Pending 41").quit, "{view}");
        assert!(rig.press("q").quit);
    }
}

#[test]
fn esc_and_a_key_that_arrive_together_are_both_taken() {
    let mut rig = Rig::new(node());
    rig.press("K alt-y").lacks("Kill executor").press("? alt-n").sees("Request executors").lacks("Help");
    assert_eq!(rig.press("alt-b").sees("Request executors").sent, []);
}

#[test]
fn the_mouse_selects_opens_scrolls_and_confirms() {
    let mut rig = Rig::new(node());
    rig.click("Jobs").click("notebook").click("notebook").sees("Job 14").click("cancel").click("Stop it");
    assert_eq!(rig.sent, [Command::Cancel { ids: ids("14") }]);
    rig.press("3").mouse(MouseEventKind::ScrollDown, 10, 10).sees("▸14.0");
}

#[test]
fn an_event_log_plays_and_seeks_even_when_read_only() {
    let mut options = options("default", Fallback::FULL);
    options.read_only = true;
    let mut rig = Rig::with(spark_log(), options, (80, 24));
    rig.wait(60).lacks("STALE").press("space > ]").click("━");
    let forward = ViewCommand::Seek(gpudeck::model::Time(ago(-20).0 + 1));
    assert_eq!(
        rig.sent,
        [ViewCommand::Play, ViewCommand::Speed(8.0), forward, ViewCommand::Seek(ago(100))].map(Command::View)
    );
}

#[test]
fn an_event_logs_timeline_has_a_row_for_each_executor_and_shows_first_at_its_end() {
    let mut log = spark_log();
    Rig::new(log.clone()).press("6").sees("10.0.0.7 executor 1").lacks("10.0.0.7 0");
    log.executors.drain(..2);
    log.summary.replay.as_mut().unwrap().end = ago(0);
    Rig::new(log).sees("Timeline  1m").press("1").sees("the log ends here");
}

#[test]
fn tasks_that_share_a_gpu_all_show_on_the_timeline() {
    let mut rig = Rig::with(node(), options("default", Fallback::FULL), (200, 24));
    rig.press("6").sees("13.4 sweep").sees("13.5 sweep").sees("17.0 embed").sees("17.1 embed");
    rig.size = (200, 32);
    let (column, row) = rig.find("13.5 sweep");
    let buffer = rig.buffer();
    assert_eq!([1, 5].map(|below| buffer[(column + 15, row + below)].symbol()), [" ", "·"], "{}", rig.screen());
}

#[test]
fn a_roomy_first_screen_shows_the_latest_events() {
    let mut rig = Rig::with(node(), options("default", Fallback::FULL), (200, 60));
    rig.sees("Pending 41").click("executor 3 is draining").lacks("Pending 41").sees("requested r4");
}

#[test]
fn a_long_reason_runs_on_where_there_is_room_and_else_shows_when_selected() {
    let mut rig = Rig::new(node());
    rig.change(|snapshot| snapshot.jobs[0].reason = Some("a long story ".repeat(6) + "and its end"));
    rig.lacks("its end").press("backtab").sees("› a long story").sees("its end");
    rig.press("f").lacks("› a long story").sees("its end").click("after job 12").sees("▸16.0");
}

#[test]
fn a_master_opens_on_its_applications() {
    let mut master = no_gpus();
    let application =
        |id: &str| ApplicationView { id: id.into(), name: "etl".into(), state: "running".into(), chosen: false };
    master.summary.source.applications = vec![application("app-1"), application("app-2")];
    assert_eq!(Rig::new(master).press("j enter").sent, [Command::View(ViewCommand::Application("app-2".into()))]);
}

#[test]
fn an_alert_leads_to_its_own_hosts_spare_address_whatever_its_message_names() {
    let worker = |host: &str, device| {
        let spare = serde_json::json!({"address": "0", "device": device});
        serde_json::from_value(serde_json::json!({"id": host, "host": host, "resources": {"gpu": [spare]}})).unwrap()
    };
    let lost = serde_json::json!({"lost": "the link to alpha is down"});
    let mut rig = Rig::new(no_gpus());
    rig.change(|snapshot| snapshot.workers = vec![worker("alpha", None), worker("beta", Some(lost))]);
    rig.press("! enter").lacks("GPU 0 on alpha").sees("lost: the link to alpha is down").sees("held by");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24, rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]
    #[test]
    fn no_run_of_keys_clicks_sizes_and_changes_breaks_the_console(
        steps in prop::collection::vec((0..12u8, 0..1000usize, 0..170u16, 0..45u16), 150),
    ) {
        let (keys, scenes) = (every_key(), [node(), spark_log(), no_gpus(), fleet(12)]);
        let mut rig = Rig::new(node());
        for (kind, pick, x, y) in steps {
            match kind {
                0 => rig.size = (x, y),
                1 => _ = rig.change(|snapshot| *snapshot = scenes[pick % scenes.len()].clone()).wait(1),
                2 | 3 => _ = rig.mouse(MouseEventKind::Down(MouseButton::Left), x % rig.size.0.max(1), y % rig.size.1.max(1)),
                4 => _ = rig.press("esc").press(VIEWS[pick % VIEWS.len()].1),
                _ => _ = rig.press(&keys[pick % keys.len()]),
            }
        }
        rig.size = (80, 24);
        rig.sees("gpudeck");
    }
}

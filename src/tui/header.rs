//! The header: the source and whether it is live, the totals, the tabs, the replay bar and notices.

use super::commands;
use super::prelude::*;
use super::tabs::{TABS, Tab};
use crate::api::ReplayView;
use crate::model::Time;

/// One of the totals.
struct Figure {
    /// Where room is short, the highest goes first.
    drop_order: u8,
    spans: [Span<'static>; 2],
    meter: Option<(f64, Tone)>,
}

/// Returns how many lines the header took. `tab` is the action of the current tab.
pub fn draw(canvas: &mut Canvas, area: Rect, tab: Action, context: Context) -> u16 {
    let model = context.model;
    draw_title(canvas, area.row(0).padded(), context);
    let mut y = area.height.min(1);
    if area.height >= 16 && !context.screenshot {
        draw_tabs(canvas, area.row(y), tab, context);
        y += 1;
    }
    if let Some(replay) = model.summary().replay.filter(|_| area.height >= 10) {
        draw_replay(canvas, area.row(y).padded(), replay, model.snapshot.taken_at);
        y += 1;
    }
    let mut notices: Vec<_> = model.summary().notices.iter().map(|notice| (Tone::Warn, notice.clone())).collect();
    if let Connection::Stale { reason, .. } = &model.connection {
        notices.insert(0, (Tone::Bad, format!("This is the last picture: {reason}. Reconnecting…")));
    }
    let end = y + area.height / 4;
    for (tone, text) in notices {
        for (at, line) in wrapped(&text, area.width.saturating_sub(4)).iter().take((end - y).into()).enumerate() {
            canvas.text(area.row(y).padded(), tone, &format!("{} {line}", if at == 0 { "!" } else { " " }));
            y += 1;
        }
    }
    y
}

fn state(theme: &Theme, Context { model, screenshot, .. }: Context) -> Vec<Span<'static>> {
    let mut spans = Vec::new();
    if model.read_only {
        spans.extend([theme.span(Tone::Dim, "read-only"), Span::raw("  ")]);
    }
    if model.summary().paused {
        spans.extend([theme.badge(Tone::Warn, " PAUSED "), Span::raw("  ")]);
    }
    spans.push(match model.connection {
        _ if screenshot => theme.span(Tone::Dim, clock(model.now, "%F %R")),
        Connection::Connecting { .. } => theme.span(Tone::Warn, "connecting"),
        Connection::Stale { last_frame, .. } => {
            theme.badge(Tone::Bad, format!(" STALE {} ", brief(model.clock.saturating_duration_since(last_frame))))
        }
        Connection::Live { .. } if model.summary().replay.is_some() => theme.span(Tone::Accent, "event log"),
        Connection::Live { .. } => theme.span(Tone::Good, "● live"),
    });
    spans
}

fn figures(theme: &Theme, model: &ViewModel) -> Vec<Figure> {
    let (totals, counts) = (model.slots.totals, model.summary().counts);
    let figure = |drop_order, meter, number: String, tone, what: &str| {
        let spans = [theme.span(tone, number), theme.span(Tone::Dim, format!(" {what}"))];
        Figure { drop_order, spans, meter }
    };
    let counted = |drop_order, number: u64, tone, what| {
        figure(drop_order, None, count(number), if number == 0 { Tone::Dim } else { tone }, what)
    };
    let held = format!("{}/{}", totals.held.map_or("?".into(), decimal), totals.gpus);
    let held_meter = totals.held.map(|held| (held / totals.gpus.max(1) as f64, Tone::Accent));
    let figures = [
        Some(figure(0, held_meter, held, Tone::Strong, "GPUs held")),
        totals
            .busy
            .map(|busy| figure(1, Some((busy / 100.0, Tone::Good)), format!("{busy:.0}%"), Tone::Strong, "busy")),
        (totals.idle > 0).then(|| counted(3, totals.idle, Tone::Warn, "idle")),
        totals.memory.map(|(used, total)| {
            let meter = Some((used as f64 / total.max(1) as f64, Tone::Accent));
            figure(6, meter, format!("{}/{}", bytes(used), bytes(total)), Tone::Strong, "memory")
        }),
        Some(counted(3, counts.running, Tone::Strong, "running")),
        Some(counted(2, counts.pending, Tone::Warn, "pending")),
        Some(counted(5, counts.succeeded, Tone::Good, "succeeded")),
        (counts.failed > 0).then(|| counted(4, counts.failed, Tone::Bad, "failed")),
        (counts.lost > 0).then(|| counted(4, counts.lost, Tone::Bad, "lost")),
    ];
    if model.is_connecting() { Vec::new() } else { figures.into_iter().flatten().collect() }
}

fn draw_title(canvas: &mut Canvas, line: Rect, context: Context) {
    let (theme, source) = (canvas.theme, &context.model.summary().source);
    let line = line.part(0, line.width.saturating_sub(canvas.right(line, &state(theme, context)) + 2));
    let manager = source.manager.as_ref().map(|manager| format!(" · {manager}")).unwrap_or_default();
    let used = canvas.put(line, "gpudeck ", theme.style(Tone::Accent).bold());
    let name = [theme.span(Tone::Text, source.name.as_str()), theme.span(Tone::Dim, manager)];
    let used = used + canvas.line(line.part(used, (line.width / 4).max(16)), &name);
    let mut line = line.after(used + 3);
    let (mut figures, meter) = (figures(theme, context.model), if line.width >= 110 { line.width / 14 } else { 0 });
    let bar = |figure: &Figure| if figure.meter.is_some() && meter > 0 { meter + 1 } else { 0 };
    let total = |figures: &[Figure]| figures.iter().map(|one| spans_width(&one.spans) + bar(one) + 3).sum::<u16>();
    while total(&figures) > line.width + 3
        && let Some(least_needed) = (0..figures.len()).max_by_key(|&at| figures[at].drop_order)
    {
        figures.remove(least_needed);
    }
    line = line.after((line.width + 3).saturating_sub(total(&figures)) / 2);
    for figure in &figures {
        if let Some((fraction, tone)) = figure.meter {
            canvas.meter(line.part(0, meter), fraction, tone);
        }
        line = line.after(bar(figure));
        line = line.after(canvas.line(line, &figure.spans) + 3);
    }
}

fn draw_tabs(canvas: &mut Canvas, mut line: Rect, current: Action, Context { model, keys, .. }: Context) {
    type Title = fn(&Tab) -> &'static str;
    let theme = canvas.theme;
    let tabs: Vec<_> = TABS.iter().filter(|tab| commands::unsupported(tab.action, model).is_none()).collect();
    let key = |tab: &Tab| keys.names(tab.action).next().unwrap_or("");
    // Where room is short, first the gaps go, then the longest titles are cut, then all but the current title go.
    let (long, short): (Title, Title) = (|tab| tab.title, |tab| tab.short_title);
    let fits = |&(gap, title): &(u16, Title)| {
        tabs.iter().map(|tab| width(key(tab)) + 1 + width(title(tab)) + gap).sum::<u16>() - gap < line.width
    };
    let fitting = [(3, long), (2, long), (1, long), (1, short)].into_iter().find(fits);
    line = line.after(1);
    for tab in tabs {
        let title = fitting.map(|(_, title)| title(tab));
        let spans = if tab.action == current {
            let text = format!("{} {}", key(tab), title.unwrap_or(tab.title));
            vec![Span::styled(text, theme.style(Tone::Strong).underlined())]
        } else {
            let urgent = tab.action == Action::Alerts && !model.alerts.is_empty();
            let (key_tone, title_tone) = if urgent { (Tone::Warn, Tone::Warn) } else { (Tone::Accent, Tone::Dim) };
            vec![theme.span(key_tone, format!("{} ", key(tab))), theme.span(title_tone, title.unwrap_or(""))]
        };
        let used = canvas.line(line, &spans);
        canvas.on_click(line.part(0, used), Hit::Action(tab.action));
        line = line.after(used + fitting.map_or(1, |(gap, _)| gap));
    }
}

fn draw_replay(canvas: &mut Canvas, line: Rect, replay: ReplayView, now: Time) {
    let theme = canvas.theme;
    let (done, whole) = (now.since(replay.start), replay.end.since(replay.start));
    let state =
        if replay.playing { theme.span(Tone::Good, "▶ playing") } else { theme.span(Tone::Warn, "■ paused ") };
    let used = canvas.line(line, &[state, theme.span(Tone::Dim, format!(" {}× ", decimal(replay.speed)))]);
    canvas.on_click(line.part(0, used), Hit::Action(Action::Play));
    let position = theme.span(Tone::Text, format!(" {:>5} of {}  ", brief(done), brief(whole)));
    let end = canvas.right(line.after(used), &[position, theme.span(Tone::Dim, clock(now, "%F %T"))]);
    let bar = line.part(used, line.width.saturating_sub(used + end));
    canvas.meter(bar, done.as_secs_f64() / whole.as_secs_f64().max(1e-3), Tone::Accent);
    canvas.on_click(bar, Hit::Seek(bar));
}

/// The moment of the event log that a column of the replay bar stands for.
pub fn replay_time_at(bar: Rect, column: u16, model: &ViewModel) -> Option<Time> {
    let (replay, fraction) = (model.summary().replay?, f64::from(column - bar.x) / f64::from(bar.width.max(2) - 1));
    Some(Time(replay.start.0 + ((replay.end.0 - replay.start.0) as f64 * fraction) as i64))
}

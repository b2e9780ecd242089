//! The header: the source and whether it is live, the totals, the tabs, the replay bar and notices.

use ratatui::layout::Rect;
use ratatui::text::Span;

use super::App;
use super::input::TABS;
use crate::api::ReplayView;
use crate::model::text::brief;
use crate::tui::action::Action;
use crate::tui::hit::Hit;
use crate::tui::look::canvas::{Canvas, Parts, spans_width};
use crate::tui::look::theme::{Theme, Tone};
use crate::tui::look::words::{bytes, clock, count, decimal, width, wrapped};

type Spans = Vec<Span<'static>>;

/// One of the totals. Those with the highest `spare` are dropped first.
struct Figure {
    spare: u8,
    spans: Spans,
    meter: Option<(f64, Tone)>,
}

impl App {
    /// Returns how many lines it took.
    pub(super) fn draw_header(&self, canvas: &mut Canvas, area: Rect) -> u16 {
        self.draw_title(canvas, area.row(0).padded());
        let mut y = area.height.min(1);
        if area.height >= 16 && !self.still {
            self.draw_tabs(canvas, area.row(y));
            y += 1;
        }
        if let Some(replay) = self.board.summary().replay.filter(|_| area.height >= 10) {
            self.draw_replay(canvas, area.row(y).padded(), replay);
            y += 1;
        }
        let outage = self.outage.as_ref().filter(|_| self.heard.is_some());
        let outage = outage.map(|reason| (Tone::Bad, format!("This is the last picture: {reason}. Reconnecting…")));
        let notices = self.board.summary().notices.iter().map(|notice| (Tone::Warn, notice.clone()));
        let lines = outage.into_iter().chain(notices).flat_map(|(tone, text)| {
            let lines = wrapped(&text, area.width.saturating_sub(4)).into_iter().enumerate();
            lines.map(move |(at, line)| (tone, format!("{} {line}", if at == 0 { "!" } else { " " })))
        });
        for (tone, line) in lines.take(usize::from(area.height / 4)) {
            canvas.text(area.row(y).padded(), tone, &line);
            y += 1;
        }
        y
    }

    fn state(&self, theme: &Theme) -> Spans {
        let summary = self.board.summary();
        let watching = self.read_only.then(|| theme.say(Tone::Dim, "read-only"));
        let paused = summary.paused.then(|| theme.chip(Tone::Warn, " PAUSED "));
        let link = match (self.age(), &self.outage) {
            _ if self.still => theme.say(Tone::Dim, clock(self.board.now, "%F %R")),
            (None, _) => theme.say(Tone::Warn, "connecting"),
            (Some(age), Some(_)) => theme.chip(Tone::Bad, format!(" STALE {} ", brief(age))),
            _ if summary.replay.is_some() => theme.say(Tone::Accent, "event log"),
            _ => theme.say(Tone::Good, "● live"),
        };
        [watching, paused, Some(link)].into_iter().flatten().flat_map(|span| [Span::raw("  "), span]).skip(1).collect()
    }

    fn figures(&self, theme: &Theme) -> Vec<Figure> {
        let (totals, counts) = (self.board.slots.totals, self.board.summary().counts);
        let figure = |spare, meter, number: String, tone, what: &str| Figure {
            spare,
            spans: vec![theme.say(tone, number), theme.say(Tone::Dim, format!(" {what}"))],
            meter,
        };
        let tally = |spare, number: u64, tone, what| {
            figure(spare, None, count(number), if number == 0 { Tone::Dim } else { tone }, what)
        };
        let held = format!("{}/{}", totals.held.map_or("?".into(), decimal), totals.gpus);
        let held_meter = totals.held.map(|held| (held / totals.gpus.max(1) as f64, Tone::Accent));
        let figures = [
            Some(figure(0, held_meter, held, Tone::Strong, "GPUs held")),
            totals
                .busy
                .map(|busy| figure(1, Some((busy / 100.0, Tone::Good)), format!("{busy:.0}%"), Tone::Strong, "busy")),
            (totals.wasted > 0).then(|| tally(3, totals.wasted, Tone::Warn, "idle")),
            totals.memory.map(|(used, total)| {
                let meter = Some((used as f64 / total.max(1) as f64, Tone::Accent));
                figure(6, meter, format!("{}/{}", bytes(used), bytes(total)), Tone::Strong, "memory")
            }),
            Some(tally(3, counts.running, Tone::Strong, "running")),
            Some(tally(2, counts.pending, Tone::Warn, "pending")),
            Some(tally(5, counts.succeeded, Tone::Good, "succeeded")),
            (counts.failed > 0).then(|| tally(4, counts.failed, Tone::Bad, "failed")),
            (counts.lost > 0).then(|| tally(4, counts.lost, Tone::Bad, "lost")),
        ];
        figures.into_iter().flatten().filter(|_| self.heard.is_some()).collect()
    }

    fn draw_title(&self, canvas: &mut Canvas, line: Rect) {
        let (theme, source) = (canvas.theme, &self.board.summary().source);
        let line = line.part(0, line.width.saturating_sub(canvas.right(line, &self.state(theme)) + 2));
        let manager = source.manager.as_ref().map(|manager| format!(" · {manager}")).unwrap_or_default();
        let used = canvas.put(line, "gpudeck ", theme.style(Tone::Accent).bold());
        let name = [theme.say(Tone::Text, source.name.as_str()), theme.say(Tone::Dim, manager)];
        let used = used + canvas.line(line.part(used, (line.width / 4).max(16)), &name);
        let mut line = line.after(used + 3);
        let (mut figures, meter) = (self.figures(theme), if line.width >= 110 { line.width / 14 } else { 0 });
        let bar = |figure: &Figure| if figure.meter.is_some() && meter > 0 { meter + 1 } else { 0 };
        let total = |figures: &[Figure]| figures.iter().map(|one| spans_width(&one.spans) + bar(one) + 3).sum::<u16>();
        while let Some(last) =
            (0..figures.len()).max_by_key(|&at| figures[at].spare).filter(|_| total(&figures) > line.width + 3)
        {
            figures.remove(last);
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

    fn draw_tabs(&self, canvas: &mut Canvas, mut line: Rect) {
        let (theme, alerts) = (canvas.theme, self.board.alerts.len());
        let tabs: Vec<_> = TABS.iter().filter(|(action, ..)| self.bar(*action).is_none()).collect();
        let key = |action| self.keys.names(action).next().unwrap_or("");
        // Where the room is short, first the gaps go, then the longest titles are cut, then all.
        let titled = |title: &'static str, brevity: u8| match (title, brevity) {
            (_, 2) => "",
            ("Executors", 1) => "Execs",
            ("Applications", 1) => "Apps",
            _ => title,
        };
        let fits = |&(gap, brevity): &(u16, u8)| {
            let each = tabs.iter().map(|tab| width(key(tab.0)) + 1 + width(titled(tab.2, brevity)) + gap);
            each.sum::<u16>() - gap < line.width
        };
        let (gap, brevity) = [(3, 0), (2, 0), (1, 0), (1, 1)].into_iter().find(fits).unwrap_or((1, 2));
        line = line.after(1);
        for &&(action, tab, title) in &tabs {
            let urgent = action == Action::Alerts && alerts > 0;
            let short = titled(title, brevity);
            let spans = if tab == self.tab {
                let title = format!("{} {}", key(action), if brevity == 2 { title } else { short });
                vec![Span::styled(title, theme.style(Tone::Strong).underlined())]
            } else {
                let (first, second) = if urgent { (Tone::Warn, Tone::Warn) } else { (Tone::Accent, Tone::Dim) };
                vec![theme.say(first, format!("{} ", key(action))), theme.say(second, short)]
            };
            let used = canvas.line(line, &spans);
            canvas.hits.push((line.part(0, used), Hit::Action(action)));
            line = line.after(used + gap);
        }
    }

    fn draw_replay(&self, canvas: &mut Canvas, line: Rect, replay: ReplayView) {
        let (theme, now) = (canvas.theme, self.board.snapshot.taken_at);
        let (done, whole) = (now.since(replay.start), replay.end.since(replay.start));
        let state =
            if replay.playing { theme.say(Tone::Good, "▶ playing") } else { theme.say(Tone::Warn, "■ paused ") };
        let used = canvas.line(line, &[state, theme.say(Tone::Dim, format!(" {}× ", decimal(replay.speed)))]);
        canvas.hits.push((line.part(0, used), Hit::Action(Action::Play)));
        let place = format!(" {:>5} of {}  ", brief(done), brief(whole));
        let end =
            canvas.right(line.after(used), &[theme.say(Tone::Text, place), theme.say(Tone::Dim, clock(now, "%F %T"))]);
        let bar = line.part(used, line.width.saturating_sub(used + end));
        canvas.meter(bar, done.as_secs_f64() / whole.as_secs_f64().max(1e-3), Tone::Accent);
        canvas.hits.push((bar, Hit::Seek(bar)));
    }
}

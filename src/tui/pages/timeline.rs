//! The timeline: who held each address when, and the gaps in which nobody did.

use std::time::Duration;

use chrono::{Local, Offset};
use ratatui::layout::Rect;
use ratatui::style::Style;
use ratatui::text::Span as Words;

use super::lanes::{Lane, end, lanes};
use crate::api::{Ability, Span, TimelineQuery};
use crate::model::text::{brief, joined};
use crate::model::{TaskState, Time};
use crate::tui::action::Action;
use crate::tui::board::{Board, Item};
use crate::tui::hit::{Hit, Pane, moved, scrolled};
use crate::tui::look::canvas::{Canvas, Parts, cells};
use crate::tui::look::theme::{Theme, Tone};
use crate::tui::look::words::{Filter, clock, decimal, width};

/// The lengths of time that the view can cover and that ticks can lie apart, in seconds.
const LENGTHS: [i64; 17] =
    [1, 2, 5, 10, 30, 60, 120, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400, 604_800, 2_592_000];
const MOST_SPANS: usize = 20_000;
const MOST_TRACKS: usize = 16;

#[derive(Default)]
pub struct Timeline {
    /// In milliseconds. `None` until the user zooms: as long as there has been anything to see.
    length: Option<i64>,
    /// The right edge and the cursor. `None` keeps up with the present.
    edge: Option<Time>,
    cursor: Option<Time>,
    lanes: Vec<Lane>,
    shown: Vec<usize>,
    made_for: Option<Filter>,
    whole_from: Option<Time>,
    error: Option<String>,
    asked: Option<TimelineQuery>,
    waiting: bool,
    at: usize,
    top: usize,
    page: usize,
    columns: u16,
}

/// Times against the columns of an area.
#[derive(Clone, Copy)]
struct Axis {
    from: Time,
    to: Time,
    columns: u16,
}

impl Axis {
    fn step(self) -> i64 {
        ((self.to.0 - self.from.0) / i64::from(self.columns.max(1))).max(1)
    }

    fn column(self, time: Time) -> u16 {
        let part = (time.clamp(self.from, self.to).0 - self.from.0) as f64 / (self.to.0 - self.from.0) as f64;
        (part * f64::from(self.columns)).round() as u16
    }

    /// The cells of a span: at least one, if it is in view at all.
    fn place(self, line: Rect, span: &Span, now: Time) -> Option<Rect> {
        let (from, to) = (span.from, end(span).min(now));
        let start = self.column(from).min(self.columns.saturating_sub(1));
        (from <= self.to && to >= self.from).then(|| line.part(start, self.column(to).saturating_sub(start).max(1)))
    }
}

impl Timeline {
    fn axis(&self, board: &Board) -> Axis {
        let length = self.length.unwrap_or_else(|| match board.summary().replay {
            Some(replay) => (board.now.0 - replay.start.0).max(1000),
            None => {
                let oldest = board.snapshot.executors.iter().filter_map(|executor| executor.started_at).min();
                oldest.map_or(0, |oldest| board.now.0 - oldest.0).clamp(30_000, 3_600_000)
            }
        });
        let to = self.edge.map_or(board.now, |edge| edge.min(board.now));
        Axis { from: Time(to.0 - length), to, columns: self.columns }
    }

    /// What to ask the source for, when the view has moved on and no answer is awaited.
    pub fn query(&mut self, board: &Board) -> Option<TimelineQuery> {
        let axis = self.axis(board);
        let query = TimelineQuery { from: axis.from, to: axis.to, limit: MOST_SPANS };
        let pause = (axis.step() / 2).clamp(900, 10_000).unsigned_abs();
        let moved = |old: TimelineQuery| old.from.0.abs_diff(query.from.0).max(old.to.0.abs_diff(query.to.0)) >= pause;
        let able = !board.summary().source.cannot.contains_key(&Ability::Timeline);
        (able && !self.waiting && self.asked.is_none_or(moved)).then(|| {
            (self.asked, self.waiting) = (Some(query), true);
            query
        })
    }

    pub fn take(&mut self, board: &Board, answer: Result<crate::api::Timeline, String>) {
        let by_executor = board.summary().source.cannot.contains_key(&Ability::TaskAddresses);
        self.waiting = false;
        let keep = |timeline: crate::api::Timeline| {
            (self.lanes, self.whole_from, self.made_for) =
                (lanes(timeline.spans, by_executor), timeline.whole_from, None);
        };
        self.error = answer.map(keep).err();
    }

    pub fn refresh(&mut self, filter: &Filter) {
        if self.made_for.as_ref() == Some(filter) {
            return;
        }
        let describe = |lane: &Lane, text: &mut String| {
            text.push_str(&lane.label);
            lane.tasks().flat_map(|span| [&span.task, &span.name]).flatten().for_each(|word| text.extend([" ", word]));
        };
        self.shown =
            (0..self.lanes.len()).filter(|&at| filter.passes(|text| describe(&self.lanes[at], text))).collect();
        (self.made_for, self.at) = (Some(filter.clone()), self.at.min(self.shown.len().saturating_sub(1)));
    }

    fn under_cursor(&self, board: &Board) -> impl Iterator<Item = &Span> {
        let (time, half) = (self.cursor.unwrap_or(board.now), self.axis(board).step() / 2);
        let lane = self.shown.get(self.at).map(|&lane| &self.lanes[lane]);
        lane.into_iter().flat_map(move |lane| lane.between(Time(time.0 - half), Time(time.0 + half)))
    }

    pub fn item(&self, board: &Board) -> Option<Item> {
        self.under_cursor(board).next()?.task.clone().map(Item::Task)
    }

    pub fn choose(&mut self, board: &Board, lane: usize, column: u16) {
        let axis = self.axis(board);
        (self.at, self.edge) = (lane.min(self.shown.len().saturating_sub(1)), Some(axis.to));
        self.cursor = Some(Time(axis.from.0 + axis.step() * i64::from(column) + axis.step() / 2).min(axis.to));
    }

    pub fn zoom(&mut self, board: &Board, out: bool) {
        let axis = self.axis(board);
        let (now, lengths) = (axis.to.0 - axis.from.0, LENGTHS[2..].iter().map(|seconds| seconds * 1000));
        let next = if out { lengths.filter(|&to| to > now).min() } else { lengths.filter(|&to| to < now).max() };
        self.length = next.or(self.length);
        self.edge = self.cursor.map(|cursor| Time(cursor.0 + next.unwrap_or(now) / 2));
    }

    pub fn step(&mut self, board: &Board, action: Action) {
        let axis = self.axis(board);
        let by = match action {
            Action::Left => -axis.step(),
            Action::Right => axis.step(),
            Action::Bottom if self.cursor.is_some() => return (self.cursor, self.edge) = (None, None),
            _ => return self.at = moved(action, self.at, self.shown.len(), self.page),
        };
        self.cursor = Some(Time(self.cursor.unwrap_or(board.now).0 + by)).filter(|&cursor| cursor < board.now);
        let half = (axis.to.0 - axis.from.0) / 2;
        let in_view = |cursor| (axis.from..=axis.to).contains(&cursor);
        self.edge = self.cursor.map(|cursor| if in_view(cursor) { axis.to } else { Time(cursor.0 + half) });
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, board: &Board) {
        let label_width = self.lanes.iter().map(|lane| width(&lane.label)).max().unwrap_or(0).min(area.width / 4) + 2;
        self.columns = area.width.saturating_sub(label_width + 8);
        let (theme, axis) = (canvas.theme, self.axis(board));
        let length = brief(Duration::from_millis((axis.to.0 - axis.from.0).unsigned_abs()));
        let inside = canvas.pane(area, true, "Timeline", &length, &usage(theme, board));
        canvas.hits.push((area, Hit::Pane(Pane::Timeline)));
        if self.shown.is_empty() {
            let reason = board.summary().source.cannot.get(&Ability::Timeline).or(self.error.as_ref());
            let quiet =
                if self.lanes.is_empty() { "no address was held in this time" } else { "nothing matches the filter" };
            return canvas.placard(inside.padded(), Tone::Dim, reason.map_or(quiet, String::as_str));
        }
        let chart = inside.part(label_width, self.columns);
        draw_ticks(canvas, chart.row(0), axis);
        canvas.text(inside.row(0).after(label_width + self.columns + 1), Tone::Dim, "HELD");
        let body = inside.band(1, inside.height.saturating_sub(2));
        for (at, band) in self.bands(body) {
            let lane = &self.lanes[self.shown[at]];
            let place = band.part(label_width, self.columns);
            let (mark, tone) = if at == self.at { ("▸", Tone::Accent) } else { (" ", Tone::Text) };
            canvas.text(band.part(0, label_width - 1), tone, &format!("{mark}{}", lane.label));
            draw_lane(canvas, place, lane, axis, board.now);
            if let Some(held) = lane.held(axis.from, axis.to) {
                canvas.text(band.after(label_width + self.columns), Tone::Dim, &format!("{:4.0}%", held * 100.0));
            }
            if let Some(cursor) = self.cursor.filter(|_| at == self.at) {
                let column = place.part(axis.column(cursor).min(self.columns.saturating_sub(1)), 1);
                canvas.fill(column, "┃", Style::reset().fg(theme.text).bg(theme.background));
            }
            canvas.hits.push((band, Hit::Lane(at, place)));
        }
        canvas.line(inside.row(inside.height.saturating_sub(1)).padded(), &self.caption(theme, board, axis));
        canvas.scrollbar(area, self.top, self.page, self.shown.len());
    }

    /// The lanes in view, by place. With room, each has a line for every track and a blank one below it.
    fn bands(&mut self, body: Rect) -> Vec<(usize, Rect)> {
        let (room, count) = (usize::from(body.height), self.shown.len());
        let tracks = |at: usize| self.lanes[self.shown[at]].tracks.len().min(MOST_TRACKS);
        let fits =
            |&least: &usize| count <= room && (0..count).map(|at| tracks(at).max(least) + 1).sum::<usize>() <= room + 1;
        let (least, pitch) = ((1..=4).rev().find(fits), (room / count).max(1));
        self.page = if least.is_some() { count } else { room / pitch };
        self.top = scrolled(self.top, self.at, count, self.page);
        let band = |y: &mut u16, at| {
            let height = tracks(at).clamp(least.unwrap_or((pitch - 1).max(1)), least.map_or(pitch, |_| MOST_TRACKS));
            let band = body.band(*y, cells(height));
            *y += cells(least.map_or(pitch, |_| height + 1));
            Some((at, band))
        };
        (self.top..count).take(self.page).scan(0, band).collect()
    }

    /// Who is under the cursor, and any gap in what is known.
    fn caption(&self, theme: &Theme, board: &Board, axis: Axis) -> [Words<'static>; 3] {
        let describe = |span: &Span| {
            let (task, name) = (span.task.as_deref().unwrap_or(""), span.name.as_deref().unwrap_or(""));
            let state = span.state.map(|state| format!("{state}, ")).unwrap_or_default();
            format!("{task} {name} ({state}{})", brief(end(span).min(board.now).since(span.from)))
        };
        let holders = joined(self.under_cursor(board).map(describe), ", ");
        let partial = self.whole_from.filter(|&whole| whole > axis.from);
        let partial = partial.map(|whole| format!("incomplete before {}; zoom in", clock(whole, "%T")));
        [
            theme.say(Tone::Warn, self.error.clone().or(partial).map(|words| words + "  ").unwrap_or_default()),
            theme.say(Tone::Accent, clock(self.cursor.unwrap_or(board.now), "%T  ")),
            if holders.is_empty() { theme.say(Tone::Dim, "no task") } else { theme.say(Tone::Text, holders) },
        ]
    }
}

fn usage(theme: &Theme, board: &Board) -> Vec<Words<'static>> {
    let usage = board.summary().usage;
    let parts = [
        (usage.gpu_hours_held, "held"),
        (usage.gpu_hours_used, "used"),
        (usage.gpu_hours_without_task, "with no task"),
    ];
    let parts = joined(parts.into_iter().filter_map(|(hours, what)| Some(format!("{} {what}", decimal(hours?)))), ", ");
    if parts.is_empty() { Vec::new() } else { vec![theme.say(Tone::Dim, "GPU-hours "), theme.say(Tone::Text, parts)] }
}

fn draw_ticks(canvas: &mut Canvas, line: Rect, axis: Axis) {
    let Some(every) = LENGTHS.into_iter().map(|seconds| seconds * 1000).find(|every| every / axis.step() >= 11) else {
        return;
    };
    let format = match every {
        ..60_000 => "%T",
        60_000..43_200_000 => "%R",
        43_200_000..86_400_000 => "%a %R",
        _ => "%b %d",
    };
    let zone = i64::from(axis.to.utc().with_timezone(&Local).offset().fix().local_minus_utc()) * 1000;
    let first = axis.from.0 + (-axis.from.0 - zone).rem_euclid(every);
    for time in (first..axis.to.0).step_by(every as usize).map(Time) {
        let (place, label) = (line.after(axis.column(time)), format!("│{}", clock(time, format)));
        if width(&label) <= place.width {
            canvas.text(place, Tone::Dim, &label);
        }
    }
}

fn draw_lane(canvas: &mut Canvas, area: Rect, lane: &Lane, axis: Axis, now: Time) {
    let theme = canvas.theme;
    // Shares seldom divide the lines evenly, and a line left over on a full GPU must not look free.
    let whole = lane.addresses() - 1e-3;
    let has_room = |column: &Rect| {
        let time = Time(axis.from.0 + axis.step() * i64::from(column.x - area.x) + axis.step() / 2);
        lane.between(time, time).filter_map(|span| span.share).sum::<f64>() < whole
    };
    let owned = lane.owned.iter().filter_map(|span| axis.place(area, span, now));
    owned
        .flat_map(Rect::columns)
        .filter(has_room)
        .for_each(|column| canvas.fill(column, "·", theme.style(Tone::Border)));
    // Where they must overlap, the earlier task lies on top.
    for (span, top, height) in lane.stacked(area.height).into_iter().rev() {
        let Some(place) = axis.place(area.band(top, height), span, now) else { continue };
        let (task, name) = (span.task.as_deref().unwrap_or(""), span.name.as_deref().unwrap_or(""));
        // Spark's task ids don't name their stage.
        let job = task.split_once('.').map_or(name, |(job, _)| job);
        let hue = theme.hue(job.bytes().fold(0, |sum, byte| (sum * 10 + usize::from(byte)) % 840));
        let labels = [format!("{task} {name}"), task.into()];
        let label = labels.iter().find(|label| width(label) < place.width);
        canvas.block(place, hue, label.map_or("", String::as_str));
        let last = place.after(place.width.saturating_sub(1));
        if matches!(span.state, Some(TaskState::Failed | TaskState::Lost)) {
            canvas.fill(last, "×", theme.chip(Tone::Bad, "").style);
        } else if span.to.is_some() && place.width > 2 {
            // A narrower last cell parts it from a neighbour of the same colour.
            canvas.fill(last, "▊", Style::reset().fg(hue).bg(theme.background));
        }
    }
}

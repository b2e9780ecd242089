//! The timeline: who held each address when, and the gaps in which nobody did.

mod rows;

use std::time::Duration;

use chrono::{Local, Offset};
use ratatui::style::Style;
use ratatui::text::Span as TextSpan;

use crate::api::{Ability, Span, TimelineQuery};
use crate::model::{TaskState, Time};
use crate::tui::prelude::*;
use rows::{Row, end, group_spans};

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
    rows: Vec<Row>,
    shown: Vec<usize>,
    cache_key: Option<Filter>,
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

    fn middle_of(self, column: u16) -> Time {
        Time(self.from.0 + self.step() * i64::from(column) + self.step() / 2)
    }

    /// The cells of a span: at least one, if it is in view at all.
    fn place(self, line: Rect, span: &Span, now: Time) -> Option<Rect> {
        let (from, to) = (span.from, end(span).min(now));
        let start = self.column(from).min(self.columns.saturating_sub(1));
        (from <= self.to && to >= self.from).then(|| line.part(start, self.column(to).saturating_sub(start).max(1)))
    }
}

impl Timeline {
    fn axis(&self, model: &ViewModel) -> Axis {
        let length = self.length.unwrap_or_else(|| match model.summary().replay {
            Some(replay) => (model.now.0 - replay.start.0).max(1000),
            None => {
                let oldest = model.snapshot.executors.iter().filter_map(|executor| executor.started_at).min();
                oldest.map_or(0, |oldest| model.now.0 - oldest.0).clamp(30_000, 3_600_000)
            }
        });
        let to = self.edge.map_or(model.now, |edge| edge.min(model.now));
        Axis { from: Time(to.0 - length), to, columns: self.columns }
    }

    fn under_cursor(&self, model: &ViewModel) -> impl Iterator<Item = &Span> {
        let (time, half) = (self.cursor.unwrap_or(model.now), self.axis(model).step() / 2);
        let row = self.shown.get(self.at).map(|&row| &self.rows[row]);
        row.into_iter().flat_map(move |row| row.between(Time(time.0 - half), Time(time.0 + half)))
    }

    fn zoom(&mut self, model: &ViewModel, out: bool) {
        let axis = self.axis(model);
        let (now, lengths) = (axis.to.0 - axis.from.0, LENGTHS[2..].iter().map(|seconds| seconds * 1000));
        let next = if out { lengths.filter(|&to| to > now).min() } else { lengths.filter(|&to| to < now).max() };
        self.length = next.or(self.length);
        self.edge = self.cursor.map(|cursor| Time(cursor.0 + next.unwrap_or(now) / 2));
    }

    fn move_cursor(&mut self, model: &ViewModel, action: Action) {
        let axis = self.axis(model);
        let by = match action {
            Action::Left => -axis.step(),
            Action::Right => axis.step(),
            Action::Bottom if self.cursor.is_some() => return (self.cursor, self.edge) = (None, None),
            _ => return self.at = moved(action, self.at, self.shown.len(), self.page),
        };
        self.cursor = Some(Time(self.cursor.unwrap_or(model.now).0 + by)).filter(|&cursor| cursor < model.now);
        let half = (axis.to.0 - axis.from.0) / 2;
        let in_view = |cursor| (axis.from..=axis.to).contains(&cursor);
        self.edge = self.cursor.map(|cursor| if in_view(cursor) { axis.to } else { Time(cursor.0 + half) });
    }

    /// The rows in view, by place. With room, each has a line for every track and a blank one below it.
    fn bands(&mut self, body: Rect) -> Vec<(usize, Rect)> {
        let (room, count) = (usize::from(body.height), self.shown.len());
        let tracks = |at: usize| self.rows[self.shown[at]].tracks.len().min(MOST_TRACKS);
        let fits =
            |&least: &usize| count <= room && (0..count).map(|at| tracks(at).max(least) + 1).sum::<usize>() <= room + 1;
        let (least, pitch) = ((1..=4).rev().find(fits), (room / count).max(1));
        self.page = if least.is_some() { count } else { room / pitch };
        self.top = scrolled(self.top, self.at, count, self.page);
        let (mut bands, mut y) = (Vec::new(), 0);
        for at in (self.top..count).take(self.page) {
            let height = tracks(at).clamp(least.unwrap_or((pitch - 1).max(1)), least.map_or(pitch, |_| MOST_TRACKS));
            bands.push((at, body.band(y, cells(height))));
            y += cells(least.map_or(pitch, |_| height + 1));
        }
        bands
    }

    /// Who is under the cursor, and any gap in what is known.
    fn caption(&self, theme: &Theme, model: &ViewModel, axis: Axis) -> [TextSpan<'static>; 3] {
        let describe = |span: &Span| {
            let (task, name) = (span.task.as_deref().unwrap_or(""), span.name.as_deref().unwrap_or(""));
            let state = span.state.map(|state| format!("{state}, ")).unwrap_or_default();
            let user = span.user.as_ref().filter(|_| model.summary().source.shared);
            let user = user.map(|user| format!("{user}, ")).unwrap_or_default();
            format!("{task} {name} ({user}{state}{})", brief(end(span).min(model.now).since(span.from)))
        };
        let holders = joined(self.under_cursor(model).map(describe), ", ");
        let partial = self.whole_from.filter(|&whole| whole > axis.from);
        let partial = partial.map(|whole| format!("incomplete before {}; zoom in", clock(whole, "%T")));
        [
            theme.span(Tone::Warn, self.error.clone().or(partial).map(|words| words + "  ").unwrap_or_default()),
            theme.span(Tone::Accent, clock(self.cursor.unwrap_or(model.now), "%T  ")),
            if holders.is_empty() { theme.span(Tone::Dim, "no task") } else { theme.span(Tone::Text, holders) },
        ]
    }
}

impl Component for Timeline {
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, Context { model, focused, .. }: Context) {
        let label_width = self.rows.iter().map(|row| width(&row.label)).max().unwrap_or(0).min(area.width / 4) + 2;
        self.columns = area.width.saturating_sub(label_width + 8);
        let (theme, axis) = (canvas.theme, self.axis(model));
        let length = brief(Duration::from_millis((axis.to.0 - axis.from.0).unsigned_abs()));
        let inside = canvas.pane(area, focused, "Timeline", &length, &usage(theme, model));
        if self.shown.is_empty() {
            let reason = model.summary().source.cannot.get(&Ability::Timeline).or(self.error.as_ref());
            let quiet =
                if self.rows.is_empty() { "no address was held in this time" } else { "nothing matches the filter" };
            return canvas.placeholder(inside.padded(), Tone::Dim, reason.map_or(quiet, String::as_str));
        }
        let chart = inside.part(label_width, self.columns);
        draw_ticks(canvas, chart.row(0), axis);
        canvas.text(inside.row(0).after(label_width + self.columns + 1), Tone::Dim, "HELD");
        let body = inside.band(1, inside.height.saturating_sub(2));
        for (at, band) in self.bands(body) {
            let row = &self.rows[self.shown[at]];
            let place = band.part(label_width, self.columns);
            let (mark, tone) = if at == self.at { ("▸", Tone::Accent) } else { (" ", Tone::Text) };
            canvas.text(band.part(0, label_width - 1), tone, &format!("{mark}{}", row.label));
            draw_row(canvas, place, row, axis, model.now);
            if let Some(held) = row.held(axis.from, axis.to) {
                canvas.text(band.after(label_width + self.columns), Tone::Dim, &format!("{:4.0}%", held * 100.0));
            }
            if let Some(cursor) = self.cursor.filter(|_| at == self.at) {
                let column = place.part(axis.column(cursor).min(self.columns.saturating_sub(1)), 1);
                canvas.fill(column, "┃", Style::reset().fg(theme.text).bg(theme.background));
            }
            canvas.on_click(band, Hit::TimeAxis(at, place));
        }
        canvas.line(inside.last_row().padded(), &self.caption(theme, model, axis));
        canvas.scrollbar(area, self.top, self.page, self.shown.len());
    }

    fn act(&mut self, action: Action, model: &ViewModel) -> bool {
        match action {
            Action::ZoomIn | Action::ZoomOut => self.zoom(model, action == Action::ZoomOut),
            _ => self.move_cursor(model, action),
        }
        true
    }

    fn actions(&self) -> Actions {
        Actions { own: &[Action::Filter, Action::ZoomIn, Action::ZoomOut], hints: WORK_HINTS, ..Actions::DEFAULT }
    }

    fn selection(&self, model: &ViewModel) -> Option<Item> {
        self.under_cursor(model).next()?.task.clone().map(Item::Task)
    }

    /// Asks for spans when the view has moved on and no answer is awaited.
    fn query(&mut self, model: &ViewModel) -> Option<Effect> {
        let axis = self.axis(model);
        let query = TimelineQuery { from: axis.from, to: axis.to, limit: MOST_SPANS };
        let pause = (axis.step() / 2).clamp(900, 10_000).unsigned_abs();
        let moved = |old: TimelineQuery| old.from.0.abs_diff(query.from.0).max(old.to.0.abs_diff(query.to.0)) >= pause;
        let able = !model.summary().source.cannot.contains_key(&Ability::Timeline);
        (able && !self.waiting && self.asked.is_none_or(moved)).then(|| {
            (self.asked, self.waiting) = (Some(query), true);
            Effect::Timeline(query)
        })
    }

    fn receive(&mut self, answer: Event, model: &ViewModel) -> Option<Event> {
        let Event::Timeline(answer) = answer else { return Some(answer) };
        self.waiting = false;
        match answer {
            Ok(timeline) => {
                let by_executor = model.summary().source.cannot.contains_key(&Ability::TaskAddresses);
                self.rows = group_spans(timeline.spans, by_executor);
                (self.whole_from, self.cache_key, self.error) = (timeline.whole_from, None, None);
            }
            Err(error) => self.error = Some(error.message),
        }
        None
    }

    fn refresh(&mut self, _: &ViewModel, filter: &Filter) {
        if self.cache_key.as_ref() == Some(filter) {
            return;
        }
        let describe = |row: &Row, text: &mut String| {
            text.push_str(&row.label);
            for word in row.tasks().flat_map(|span| [&span.task, &span.name]).flatten() {
                text.extend([" ", word]);
            }
        };
        self.shown = (0..self.rows.len()).filter(|&at| filter.passes(|text| describe(&self.rows[at], text))).collect();
        (self.cache_key, self.at) = (Some(filter.clone()), self.at.min(self.shown.len().saturating_sub(1)));
    }

    fn click(&mut self, hit: Hit, column: u16, model: &ViewModel) {
        let Hit::TimeAxis(row, area) = hit else { return };
        let axis = self.axis(model);
        (self.at, self.edge) = (row.min(self.shown.len().saturating_sub(1)), Some(axis.to));
        self.cursor = Some(axis.middle_of(column.saturating_sub(area.x)).min(axis.to));
    }
}

fn usage(theme: &Theme, model: &ViewModel) -> Vec<TextSpan<'static>> {
    let usage = model.summary().usage;
    let parts = [
        (usage.gpu_hours_held, "held"),
        (usage.gpu_hours_used, "used"),
        (usage.gpu_hours_without_task, "with no task"),
    ];
    let parts = joined(parts.into_iter().filter_map(|(hours, what)| Some(format!("{} {what}", decimal(hours?)))), ", ");
    if parts.is_empty() { Vec::new() } else { vec![theme.span(Tone::Dim, "GPU-hours "), theme.span(Tone::Text, parts)] }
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

fn draw_row(canvas: &mut Canvas, area: Rect, row: &Row, axis: Axis, now: Time) {
    let theme = canvas.theme;
    // Shares seldom divide the lines evenly, and a line left over on a full GPU must not look free.
    let whole = row.addresses() - 1e-3;
    for column in row.owned.iter().filter_map(|span| axis.place(area, span, now)).flat_map(Rect::columns) {
        let time = axis.middle_of(column.x - area.x);
        if row.between(time, time).filter_map(|span| span.share).sum::<f64>() < whole {
            canvas.fill(column, "·", theme.style(Tone::Border));
        }
    }
    // Where tasks must overlap, the earlier task lies on top.
    for (span, top, height) in row.stacked(area.height).into_iter().rev() {
        let Some(place) = axis.place(area.band(top, height), span, now) else { continue };
        let (task, name) = (span.task.as_deref().unwrap_or(""), span.name.as_deref().unwrap_or(""));
        // Spark's task ids don't name their stage.
        let job = task.split_once('.').map_or(name, |(job, _)| job);
        let colour = theme.task_colour(job.bytes().fold(0, |sum, byte| (sum * 10 + usize::from(byte)) % 840));
        let labels = [format!("{task} {name}"), task.into()];
        let label = labels.iter().find(|label| width(label) < place.width);
        canvas.block(place, colour, label.map_or("", String::as_str));
        let last = place.after(place.width.saturating_sub(1));
        if matches!(span.state, Some(TaskState::Failed | TaskState::Lost)) {
            canvas.fill(last, "×", theme.badge(Tone::Bad, "").style);
        } else if span.to.is_some() && place.width > 2 {
            // A narrower last cell parts the task from a neighbour of the same colour.
            canvas.fill(last, "▊", Style::reset().fg(colour).bg(theme.background));
        }
    }
}

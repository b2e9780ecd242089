//! A task's live log. It follows the end until the user scrolls up.

use unicode_segmentation::UnicodeSegmentation;

use super::scroll::Lines;
use super::tail::Tail;
use crate::model::Stream;
use crate::model::text::printable;
use crate::tui::prelude::*;

#[derive(Default)]
pub struct LogPage {
    task: String,
    /// In the order of `Stream`.
    tails: [Tail; 2],
    /// `None` until the user chooses: stdout, unless only stderr has anything.
    chosen: Option<Stream>,
    answered: bool,
    error: Option<String>,
    /// The number of the last line in view. `None` follows the end.
    last: Option<usize>,
    unwrapped: bool,
    /// Cells scrolled off to the left, when lines don't wrap.
    left: usize,
    /// The numbers of the lines that pass the filter, and what they were worked out for.
    passing: Vec<usize>,
    cache_key: Option<(Stream, u64, Filter)>,
    page: usize,
}

/// One line as rows of at most `room` cells, without its first `skip` cells.
fn rows(spans: Vec<Span<'static>>, skip: usize, room: u16) -> Lines {
    let (mut rows, mut row, mut used, mut skipped) = (Lines::new(), Vec::new(), 0, 0);
    for span in spans {
        let mut text = String::new();
        for letter in printable(&span.content).graphemes(true) {
            if skipped < skip {
                skipped += usize::from(width(letter));
                continue;
            }
            if used > 0 && used + width(letter) > room {
                row.push(Span::styled(std::mem::take(&mut text), span.style));
                rows.push(std::mem::take(&mut row));
                used = 0;
            }
            text.push_str(letter);
            used += width(letter);
        }
        row.push(Span::styled(text, span.style));
    }
    rows.push(row);
    rows
}

impl LogPage {
    pub fn new(task: String) -> Self {
        Self { task, ..Self::default() }
    }

    fn stream(&self) -> Stream {
        let only_errors = self.tails[0].end == 0 && self.tails[1].end > 0;
        self.chosen.unwrap_or(if only_errors { Stream::Stderr } else { Stream::Stdout })
    }

    /// How many of the passing lines lie at or above the bottom of the view.
    fn reach(&self) -> usize {
        let reach = self.last.map_or(self.passing.len(), |last| self.passing.partition_point(|&at| at <= last));
        reach.max(1).min(self.passing.len())
    }

    /// The rows in view. At the top of the log the bottom moves down until the view is full.
    fn visible(&mut self, body: Rect) -> Lines {
        let (tail, height) = (&self.tails[self.stream() as usize], usize::from(body.height));
        let rows_of = |at: usize| {
            let mut rows = rows(tail.spans(self.passing[at]), self.left, body.width);
            rows.truncate(if self.unwrapped { 1 } else { height });
            rows
        };
        let (mut lines, mut reach) = (Lines::new(), self.reach());
        let mut start = reach;
        while start > 0 && lines.len() < height {
            start -= 1;
            lines.splice(0..0, rows_of(start));
        }
        lines.drain(..lines.len().saturating_sub(height));
        while reach < self.passing.len() && lines.len() < height {
            lines.extend(rows_of(reach));
            reach += 1;
        }
        self.last = (reach < self.passing.len()).then(|| self.passing[reach.saturating_sub(1)]);
        self.page = reach - start;
        lines
    }
}

impl Component for LogPage {
    fn act(&mut self, action: Action, _: &ViewModel) -> bool {
        match action {
            Action::Stream => {
                self.chosen = Some(if self.stream() == Stream::Stdout { Stream::Stderr } else { Stream::Stdout });
                self.last = None;
            }
            Action::Wrap => (self.unwrapped, self.left) = (!self.unwrapped, 0),
            Action::Left => self.left = self.left.saturating_sub(8),
            Action::Right => (self.unwrapped, self.left) = (true, self.left + 8),
            _ => {
                let at = moved(action, self.reach().saturating_sub(1), self.passing.len(), self.page);
                self.last = (at + 1 < self.passing.len()).then(|| self.passing[at]);
            }
        }
        true
    }

    fn actions(&self) -> Actions {
        Actions { own: &[Action::Filter, Action::Stream, Action::Wrap], ..Actions::DEFAULT }
    }

    fn refresh(&mut self, _: &ViewModel, filter: &Filter) {
        let tail = &self.tails[self.stream() as usize];
        let wanted = Some((self.stream(), tail.end, filter.clone()));
        if self.cache_key != wanted || self.passing.first().is_some_and(|first| !tail.numbers().contains(first)) {
            self.passing = tail.numbers().filter(|&at| filter.passes(|text| text.push_str(&tail.text(at)))).collect();
            self.cache_key = wanted;
        }
    }

    fn selection(&self, _: &ViewModel) -> Option<Item> {
        Some(Item::Task(self.task.clone()))
    }

    fn subscriptions(&self, _: &Filter) -> Vec<Subscription> {
        Stream::ALL.iter().map(|&stream| Subscription::Log(self.task.clone(), stream)).collect()
    }

    fn receive(&mut self, answer: Event, _: &ViewModel) -> Option<Event> {
        match answer {
            Event::Log(task, stream, chunk) if task == self.task => {
                self.answered = true;
                self.error =
                    chunk.map(|chunk| self.tails[stream as usize].append(&chunk)).err().map(|error| error.message);
                None
            }
            other => Some(other),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect, Context { model, focused, .. }: Context) {
        let lines = self.visible(area.inner(ratatui::layout::Margin::new(2, 1)));
        let (theme, stream, task) = (canvas.theme, self.stream(), model.find_task(&self.task));
        let mut note = Vec::new();
        for (&one, tail) in Stream::ALL.iter().zip(&self.tails) {
            let tone = if one == stream { Tone::Accent } else { Tone::Dim };
            note.push(theme.span(tone, format!("{}{one} {}  ", if one == stream { "▸" } else { "" }, bytes(tail.end))));
        }
        let tail = &self.tails[stream as usize];
        note.push(match task {
            _ if self.last.is_some() => theme.span(Tone::Warn, "scrolled"),
            Some(task) => theme.span(format::task_tone(task.state), task.state.name()),
            None => theme.span(Tone::Dim, if tail.complete { "ended" } else { "following" }),
        });
        let name = task.map_or("", |task| &task.name);
        let body = canvas.pane(area, focused, &format!("Log of {}", self.task), name, &note).padded();
        canvas.lines(body, &lines);
        let bottom = area.last_row().padded().padded();
        match &self.error {
            Some(error) if lines.is_empty() => canvas.placeholder(body, Tone::Warn, error),
            Some(error) => _ = canvas.text(bottom, Tone::Warn, &format!(" {error} ")),
            None if !self.answered => canvas.placeholder(body, Tone::Dim, "asking…"),
            None if tail.end == 0 => canvas.placeholder(body, Tone::Dim, &format!("nothing on {stream}")),
            None if lines.is_empty() => canvas.placeholder(body, Tone::Dim, "nothing matches the filter"),
            None if tail.cut && self.reach() == self.page => {
                canvas.text(bottom, Tone::Dim, &format!(" for earlier output: gpudeck logs {} ", self.task));
            }
            None => {}
        }
        canvas.scrollbar(area, self.reach().saturating_sub(self.page), self.page, self.passing.len());
    }
}

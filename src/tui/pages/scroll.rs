//! A page of lines that scrolls.

use ratatui::layout::Rect;
use ratatui::text::Span;

use crate::tui::action::Action;
use crate::tui::hit::moved;
use crate::tui::look::canvas::{Canvas, Parts};

pub type Lines = Vec<Vec<Span<'static>>>;

#[derive(Default)]
pub struct Scroll {
    top: usize,
    page: usize,
    count: usize,
}

impl Scroll {
    pub fn step(&mut self, action: Action) {
        self.top = moved(action, self.top, self.count.saturating_sub(self.page) + 1, self.page);
    }

    /// Draws `lines` in `body`, and a scroll bar on the edge of `pane`.
    pub fn draw(&mut self, canvas: &mut Canvas, pane: Rect, body: Rect, lines: &Lines) {
        (self.page, self.count) = (body.height.into(), lines.len());
        self.top = self.top.min(self.count.saturating_sub(self.page));
        for (y, line) in (0..body.height).zip(&lines[self.top..]) {
            canvas.line(body.row(y), line);
        }
        canvas.scrollbar(pane, self.top, self.page, self.count);
    }
}

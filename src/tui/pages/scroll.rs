//! A page of lines that scrolls.

use crate::tui::prelude::*;

pub type Lines = Vec<Vec<Span<'static>>>;

#[derive(Default)]
pub struct Scroll {
    top: usize,
    page: usize,
    count: usize,
}

impl Scroll {
    /// Returns whether the page moved.
    pub fn act(&mut self, action: Action) -> bool {
        let from = self.top;
        self.top = moved(action, self.top, self.count.saturating_sub(self.page) + 1, self.page);
        self.top != from
    }

    /// Draws `lines` in `body`, and a scroll bar on the edge of `pane`.
    pub fn draw(&mut self, canvas: &mut Canvas, pane: Rect, body: Rect, lines: &Lines) {
        (self.page, self.count) = (body.height.into(), lines.len());
        self.top = self.top.min(self.count.saturating_sub(self.page));
        canvas.lines(body, &lines[self.top..]);
        canvas.scrollbar(pane, self.top, self.page, self.count);
    }
}

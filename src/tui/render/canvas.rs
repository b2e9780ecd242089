//! The one way to the screen. Everything drawn here is clipped to its area, and all text is made
//! printable, so no view can overrun a small window or pass on an escape sequence.

use ratatui::buffer::Buffer;
use ratatui::layout::{Margin, Position, Rect};
use ratatui::style::{Color, Style};
use ratatui::symbols::merge::MergeStrategy;
use ratatui::text::Span;
use ratatui::widgets::{Block, BorderType, Widget};

use super::format::{width, wrapped};
use super::theme::{Theme, Tone};
use crate::model::text::printable;
use crate::tui::input::Hit;

/// Braille with up to four dots in each of its two columns, counted from the bottom.
pub fn dots(left: usize, right: usize) -> char {
    const LEFT: [u32; 5] = [0, 0x40, 0x44, 0x46, 0x47];
    const RIGHT: [u32; 5] = [0, 0x80, 0xa0, 0xb0, 0xb8];
    char::from_u32(0x2800 + LEFT[left.min(4)] + RIGHT[right.min(4)]).unwrap_or(' ')
}

/// Parts of an area. A part that falls outside is cut, or empty.
pub trait Parts {
    fn band(self, y: u16, height: u16) -> Rect;
    fn part(self, x: u16, width: u16) -> Rect;
    fn row(self, y: u16) -> Rect;
    fn last_row(self) -> Rect;
    fn after(self, x: u16) -> Rect;
    fn below(self, y: u16) -> Rect;
    /// Less one cell on each side.
    fn padded(self) -> Rect;
}

impl Parts for Rect {
    fn band(self, y: u16, height: u16) -> Rect {
        let y = y.min(self.height);
        Rect { y: self.y + y, height: height.min(self.height - y), ..self }
    }

    fn part(self, x: u16, width: u16) -> Rect {
        let x = x.min(self.width);
        Rect { x: self.x + x, width: width.min(self.width - x), ..self }
    }

    fn row(self, y: u16) -> Rect {
        self.band(y, 1)
    }

    fn last_row(self) -> Rect {
        self.row(self.height.saturating_sub(1))
    }

    fn after(self, x: u16) -> Rect {
        self.part(x, u16::MAX)
    }

    fn below(self, y: u16) -> Rect {
        self.band(y, u16::MAX)
    }

    fn padded(self) -> Rect {
        self.part(1, self.width.saturating_sub(2))
    }
}

/// A count as a number of cells.
pub fn cells(count: usize) -> u16 {
    u16::try_from(count).unwrap_or(u16::MAX)
}

pub fn spans_width(spans: &[Span]) -> u16 {
    spans.iter().fold(0, |sum, span| sum.saturating_add(width(&span.content)))
}

pub struct Canvas<'a> {
    buffer: &'a mut Buffer,
    pub theme: &'a Theme,
    /// What a click means, where. Later entries lie on top.
    hits: Vec<(Rect, Hit)>,
    /// Where the user is typing.
    caret: Option<Position>,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, theme: &'a Theme) -> Self {
        let mut canvas = Self { buffer, theme, hits: Vec::new(), caret: None };
        canvas.clear(canvas.buffer.area);
        canvas
    }

    /// Returns what a click means where, and where the user is typing.
    pub fn finish(self) -> (Vec<(Rect, Hit)>, Option<Position>) {
        (self.hits, self.caret)
    }

    pub fn on_click(&mut self, area: Rect, hit: Hit) {
        self.hits.push((area, hit));
    }

    /// Fades `area`, and makes everything drawn so far deaf to the mouse.
    pub fn disable(&mut self, area: Rect) {
        self.hits.clear();
        self.tint(area, self.theme.faded());
    }

    pub fn clear(&mut self, area: Rect) {
        for position in area.intersection(self.buffer.area).positions() {
            let cell = &mut self.buffer[position];
            cell.reset();
            (cell.fg, cell.bg) = (self.theme.text, self.theme.background);
        }
        // Half of a wide character can't be shown.
        for y in area.top()..area.bottom() {
            let before = area.x.checked_sub(1).and_then(|x| self.buffer.cell_mut((x, y)));
            if let Some(cell) = before.filter(|cell| width(cell.symbol()) > 1) {
                cell.set_symbol(" ");
            }
        }
    }

    /// `symbol` is one of the console's own, one cell wide.
    pub fn fill(&mut self, area: Rect, symbol: &'static str, style: Style) {
        for position in area.intersection(self.buffer.area).positions() {
            self.buffer[position].set_symbol(symbol).set_style(style);
        }
    }

    pub fn tint(&mut self, area: Rect, style: Style) {
        self.buffer.set_style(area, style);
    }

    /// Writes on the area's first row, and returns the cells used. Text that is cut ends in `…`.
    pub fn put(&mut self, area: Rect, text: &str, style: Style) -> u16 {
        let area = area.intersection(self.buffer.area);
        if area.is_empty() {
            return 0;
        }
        let cut = area.width > 1 && width(text) > area.width;
        let room = area.width - u16::from(cut);
        let (end, _) = self.buffer.set_stringn(area.x, area.y, printable(text), room.into(), style);
        // ratatui resets the cell behind a wide character.
        self.tint(area.row(0).part(0, end - area.x), style);
        if cut {
            self.fill(area.row(0).part(end - area.x, 1), "…", style);
            return area.width;
        }
        end - area.x
    }

    pub fn text(&mut self, area: Rect, tone: Tone, text: &str) -> u16 {
        self.put(area, text, self.theme.style(tone))
    }

    pub fn line(&mut self, area: Rect, spans: &[Span]) -> u16 {
        spans.iter().fold(0, |used, span| used + self.put(area.after(used), &span.content, span.style))
    }

    pub fn lines(&mut self, area: Rect, lines: &[Vec<Span>]) {
        for (y, line) in (0..area.height).zip(lines) {
            self.line(area.row(y), line);
        }
    }

    pub fn paragraph(&mut self, area: Rect, tone: Tone, lines: &[String]) {
        for (y, line) in (0..area.height).zip(lines) {
            self.text(area.row(y), tone, line);
        }
    }

    pub fn right(&mut self, area: Rect, spans: &[Span]) -> u16 {
        self.line(area.after(area.width.saturating_sub(spans_width(spans))), spans)
    }

    /// Wrapped text in the middle of an area that has nothing else to show.
    pub fn placeholder(&mut self, area: Rect, tone: Tone, text: &str) {
        let lines = wrapped(text, area.width.min(90));
        let top = area.height.saturating_sub(cells(lines.len())) / 2;
        for (y, line) in (top..area.height).zip(&lines) {
            self.text(area.row(y).after(area.width.saturating_sub(width(line)) / 2), tone, line);
        }
    }

    /// A solid block of colour that starts with as much of `label` as fits. The rest is drawn with
    /// block characters, so that its length shows without colour too.
    pub fn block(&mut self, area: Rect, colour: Color, label: &str) {
        self.fill(area, "█", Style::new().fg(colour).bg(colour));
        self.put(area, label, self.theme.on(colour));
    }

    pub fn meter(&mut self, area: Rect, fraction: f64, tone: Tone) {
        self.fill(area, "─", self.theme.style(Tone::Border));
        let filled = (fraction.clamp(0.0, 1.0) * f64::from(area.width)).round() as u16;
        self.fill(area.part(0, filled.max(u16::from(fraction > 0.005))), "━", self.theme.style(tone));
    }

    /// Percentages as columns of dots, two to a cell, from the right edge leftwards. Zero, and the
    /// time before the first sample, are a faint floor.
    pub fn graph(&mut self, area: Rect, mut newest_first: impl Iterator<Item = Option<u8>>, style: Style) {
        for x in (0..area.width).rev() {
            let [right, left] = [(); 2].map(|()| usize::from(newest_first.next().flatten().unwrap_or(0)));
            let style = if left + right == 0 { self.theme.style(Tone::Border) } else { style };
            let [right, left] =
                [right, left].map(|percent| ((percent * usize::from(area.height) * 4 + 50) / 100).max(1));
            for (up, y) in (0..left.max(right)).step_by(4).zip((0..area.height).rev()) {
                let symbol = dots(left.saturating_sub(up), right.saturating_sub(up));
                self.put(area.row(y).part(x, 1), symbol.encode_utf8(&mut [0; 4]), style);
            }
        }
    }

    /// A rounded box, joined to any that it touches. Returns its inside.
    pub fn frame(&mut self, area: Rect, tone: Tone) -> Rect {
        let block = Block::bordered().border_type(BorderType::Rounded).merge_borders(MergeStrategy::Fuzzy);
        let style = self.theme.style(tone).not_bold();
        block.border_style(style).render(area.intersection(self.buffer.area), self.buffer);
        area.inner(Margin::new(1, 1))
    }

    /// A box with a title and, at the right of it, a note. Returns its inside.
    pub fn pane(&mut self, area: Rect, focused: bool, title: &str, detail: &str, note: &[Span]) -> Rect {
        let (theme, inside) = (self.theme, self.frame(area, Tone::Border));
        let top = area.row(0).padded().padded();
        let title = format!(" {title} ");
        let title = if focused { theme.badge(Tone::Accent, title) } else { theme.span(Tone::Strong, title) };
        let mut used = self.line(top, &[title]);
        if !detail.is_empty() {
            used += self.text(top.after(used), Tone::Dim, &format!("{}{detail} ", if focused { " " } else { "" }));
        }
        if !note.is_empty() && top.width > used + 12 {
            self.right(top.after(used + 1), &[&[Span::raw(" ")], note, &[Span::raw(" ")]].concat());
        }
        inside
    }

    /// Shows on a box's right edge which part of `total` lines is in view.
    pub fn scrollbar(&mut self, area: Rect, top: usize, shown: usize, total: usize) {
        let track = area.after(area.width.saturating_sub(1)).inner(Margin::new(0, 1));
        if total > shown && shown > 0 {
            let length = (usize::from(track.height) * shown / total).max(1);
            let start = usize::from(track.height).saturating_sub(length) * top.min(total - shown) / (total - shown);
            self.fill(track.band(cells(start), cells(length)), "┃", self.theme.style(Tone::Accent));
        }
    }

    /// The text of an input, scrolled to keep its caret in view.
    pub fn input(&mut self, area: Rect, input: &tui_input::Input) {
        let mut before: &str = &input.value().chars().take(input.cursor()).collect::<String>();
        let after = &input.value()[before.len()..];
        let fits = |&(at, _): &(usize, char)| width(&before[at..]) < area.width;
        before = &before[before.char_indices().rev().take_while(fits).last().map_or(before.len(), |(at, _)| at)..];
        let used = self.text(area, Tone::Text, before);
        self.text(area.after(used), Tone::Text, after);
        self.caret = (!area.is_empty()).then_some(Position::new(area.x + used, area.y));
    }
}

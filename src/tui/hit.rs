//! What the parts of the screen mean to the mouse, and how cursors move.

use ratatui::layout::Rect;

use super::action::Action;
use super::table::Sheet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pane {
    Map,
    Timeline,
    Table(Sheet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hit {
    Action(Action),
    Pane(Pane),
    /// A row of a table, by its place.
    Row(Sheet, usize),
    Heading(Sheet, usize),
    /// A group of the map by its place, and an address in it.
    Address(usize, usize),
    /// A lane of the timeline, and the area of its time axis.
    Lane(usize, Rect),
    /// The replay bar.
    Seek(Rect),
    /// A dialog's button: true goes ahead.
    Button(bool),
    Field(usize),
}

/// Where a movement key leads in a list of `count` rows, `page` of them in view.
pub fn moved(action: Action, at: usize, count: usize, page: usize) -> usize {
    let to = match action {
        Action::Up => at.saturating_sub(1),
        Action::Down => at + 1,
        Action::PageUp => at.saturating_sub(page.max(1)),
        Action::PageDown => at + page.max(1),
        Action::Top => 0,
        Action::Bottom => count,
        _ => at,
    };
    to.min(count.saturating_sub(1))
}

/// The first row in view, moved as little as will show row `at`.
pub fn scrolled(top: usize, at: usize, count: usize, page: usize) -> usize {
    top.max((at + 1).saturating_sub(page)).min(at).min(count.saturating_sub(page))
}

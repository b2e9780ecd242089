//! Input that several components share: what the mouse is on, how a cursor moves, and the editing of text.

use crossterm::event::{Event, KeyCode, KeyModifiers, MouseButton, MouseEvent, MouseEventKind};
use ratatui::layout::{Position, Rect};
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

use super::action::Action;

const LONGEST_INPUT: usize = 16_384;

/// What a part of the screen means to the mouse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hit {
    Action(Action),
    /// A pane, by its index in the tab. The pane is given the clicks on whatever lies over this.
    Pane(usize),
    /// A row of a table, or a field of a form.
    Row(usize),
    Heading(usize),
    /// A group of the map, and an address in the group.
    Address(usize, usize),
    /// A row of the timeline, and the area of its time axis.
    TimeAxis(usize, Rect),
    /// The replay bar.
    Seek(Rect),
    /// A dialog's button: true accepts.
    Button(bool),
}

#[derive(Clone, Copy)]
pub enum Gesture {
    Click(Option<Hit>),
    /// The wheel, as Up or Down.
    Scroll(Action),
}

#[derive(Clone, Copy)]
pub struct Mouse {
    pub gesture: Gesture,
    pub pane: Option<usize>,
    pub column: u16,
}

impl Mouse {
    /// Later `hits` lie on top. `None` for an event that the console has no use for.
    pub fn locate(event: MouseEvent, hits: &[(Rect, Hit)]) -> Option<Self> {
        let position = Position::new(event.column, event.row);
        let under = || hits.iter().rev().filter(|(area, _)| area.contains(position)).map(|(_, hit)| *hit);
        let gesture = match (event.kind, under().next()) {
            (MouseEventKind::ScrollUp, _) => Gesture::Scroll(Action::Up),
            (MouseEventKind::ScrollDown, _) => Gesture::Scroll(Action::Down),
            (MouseEventKind::Down(MouseButton::Left), hit) => Gesture::Click(hit),
            (MouseEventKind::Drag(MouseButton::Left), hit @ Some(Hit::Seek(_) | Hit::TimeAxis(..))) => {
                Gesture::Click(hit)
            }
            _ => return None,
        };
        let pane = under().find_map(|hit| if let Hit::Pane(pane) = hit { Some(pane) } else { None });
        Some(Self { gesture, pane, column: event.column })
    }
}

/// Esc or Ctrl-C.
pub fn is_cancel(event: &Event) -> bool {
    let Event::Key(key) = event else { return false };
    key.code == KeyCode::Esc || (key.code == KeyCode::Char('c') && key.modifiers.contains(KeyModifiers::CONTROL))
}

/// Applies a key or a paste to an input. Pasted text is only ever text.
pub fn edit(input: &mut Input, event: &Event) {
    let Event::Paste(text) = event else {
        input.handle_event(event);
        return;
    };
    let text = text.trim_end_matches(['\r', '\n']).replace("\r\n", "\n").replace('\r', "\n").replace("\\\n", "");
    let room = LONGEST_INPUT.saturating_sub(input.value().len());
    for letter in text.chars().take(room) {
        input.handle(InputRequest::InsertChar(letter));
    }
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

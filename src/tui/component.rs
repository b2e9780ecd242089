//! The trait that every pane and page implements. Only `draw` and `act` have no default.

use ratatui::layout::Rect;

use super::action::{Action, PAGE_HINTS};
use super::event::{Effect, Event, Subscription};
use super::filter::Filter;
use super::input::Hit;
use super::keys::Keymap;
use super::render::Canvas;
use super::view_model::{Item, ViewModel};

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub model: &'a ViewModel,
    pub keys: &'a Keymap,
    /// The frame is a screenshot, which has no cursor, keys or history.
    pub screenshot: bool,
    pub focused: bool,
    /// The selection of another pane, whose tasks and addresses this pane marks.
    pub highlight: Option<&'a Item>,
}

/// What a component can do, besides moving its cursor.
pub struct Actions {
    /// The actions that `act` takes, such as sorting or zooming. With `Filter`, the component can be filtered.
    pub own: &'static [Action],
    /// The actions for the footer to offer, the most useful first.
    pub hints: &'static [Action],
    /// The footer's word for `Open`.
    pub open_label: &'static str,
}

impl Actions {
    pub const DEFAULT: Self = Self { own: &[], hints: PAGE_HINTS, open_label: "details" };
}

pub trait Component {
    fn draw(&mut self, canvas: &mut Canvas, area: Rect, context: Context);

    /// Takes a movement, or one of the component's own actions. False means that the cursor is at its edge.
    fn act(&mut self, action: Action, model: &ViewModel) -> bool;

    fn actions(&self) -> Actions {
        Actions::DEFAULT
    }

    /// The item that commands apply to.
    fn selection(&self, _model: &ViewModel) -> Option<Item> {
        None
    }

    /// Text of the selection that the last frame cut short, for the status line.
    fn overflow(&self) -> Option<&str> {
        None
    }

    fn subscriptions(&self, _filter: &Filter) -> Vec<Subscription> {
        Vec::new()
    }

    /// A single question for the source, if one is due.
    fn query(&mut self, _model: &ViewModel) -> Option<Effect> {
        None
    }

    /// Takes the answer to a subscription or query, or hands back an answer that is another component's.
    fn receive(&mut self, answer: Event, _model: &ViewModel) -> Option<Event> {
        Some(answer)
    }

    /// Catches up with the model and the filter. Runs before every key and frame, so must be cheap if neither changed.
    fn refresh(&mut self, _model: &ViewModel, _filter: &Filter) {}

    fn click(&mut self, _hit: Hit, _column: u16, _model: &ViewModel) {}

    /// Moves the cursor to a running task that another pane selected.
    fn select_task(&mut self, _task: &str, _model: &ViewModel) {}

    /// Lays the contents out, within `height` lines if possible, and returns how many lines they want.
    fn measure(&mut self, _width: u16, height: u16, _context: Context) -> u16 {
        height
    }

    fn is_visible(&self, _model: &ViewModel) -> bool {
        true
    }
}

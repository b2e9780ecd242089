//! A view, which is a tab or a page: panes that share the screen, a filter and the focus.

use super::prelude::*;

/// Below this height, stacked panes share their borders.
const ROOMY: u16 = 36;
const WHEEL_STEPS: usize = 3;

/// Where a view's panes go, and how they relate. Panes go by their index in the view.
pub trait Layout {
    /// The area of each visible pane.
    fn arrange(&mut self, panes: &mut [Box<dyn Component>], area: Rect, context: Context) -> Vec<(usize, Rect)>;

    /// Draws whatever lies between the panes that were last arranged.
    fn draw(&mut self, _canvas: &mut Canvas, _filter: &Filter, _context: Context) {}

    /// The pane that Left or Right leads to from the edge of `pane`.
    fn beside(&self, _pane: usize, _direction: Action) -> Option<usize> {
        None
    }

    /// The pane whose cursor follows the cursor of `pane`.
    fn follower(&self, _pane: usize) -> Option<usize> {
        None
    }
}

/// Boxes one above another.
pub struct Stack {
    area: Rect,
    y: u16,
}

impl Stack {
    pub fn new(area: Rect) -> Self {
        Self { area, y: 0 }
    }

    /// 1 where neighbours share a border, else 0.
    pub fn overlap(&self) -> u16 {
        u16::from(self.area.height < ROOMY)
    }

    /// The lines that are left inside the borders of `boxes` boxes.
    pub fn room(&self, boxes: u16) -> u16 {
        self.area.height - boxes * (2 - self.overlap()) - self.overlap()
    }

    /// The next box, with `lines` lines inside.
    pub fn push(&mut self, lines: u16) -> Rect {
        let area = self.area.band(self.y, lines + 2);
        self.y += lines + 2 - self.overlap();
        area
    }
}

/// The main pane, and below it a second pane of at most a third of the height.
struct Split;

impl Layout for Split {
    fn arrange(&mut self, panes: &mut [Box<dyn Component>], area: Rect, context: Context) -> Vec<(usize, Rect)> {
        let mut stack = Stack::new(area);
        let room = stack.room(2);
        let lower = panes[1].measure(area.width.saturating_sub(2), room / 3, context).min(room / 3);
        vec![(0, stack.push(room - lower)), (1, stack.push(lower))]
    }
}

pub struct View {
    /// The first is the main pane, which is always visible.
    panes: Vec<Box<dyn Component>>,
    layout: Box<dyn Layout>,
    focus: usize,
    maximised: bool,
    filter: Filter,
}

impl View {
    pub fn new(panes: Vec<Box<dyn Component>>, layout: impl Layout + 'static) -> Self {
        Self { panes, layout: Box::new(layout), focus: 0, maximised: false, filter: Filter::default() }
    }

    pub fn single(pane: impl Component + 'static) -> Self {
        Self::new(vec![Box::new(pane)], Split)
    }

    pub fn split(main: impl Component + 'static, lower: impl Component + 'static) -> Self {
        Self::new(vec![Box::new(main), Box::new(lower)], Split)
    }

    /// Panes keep their cursors and sort orders.
    pub fn reset(&mut self) {
        (self.focus, self.maximised, self.filter) = (0, false, Filter::default());
    }

    pub fn refresh(&mut self, model: &ViewModel) {
        for (index, pane) in self.panes.iter_mut().enumerate() {
            if pane.is_visible(model) {
                pane.refresh(model, &self.filter);
            } else if self.focus == index {
                self.focus = 0;
            }
        }
    }

    /// The pane that has the focus.
    pub fn focused(&self) -> &dyn Component {
        &*self.panes[self.focus]
    }

    pub fn is_on_main_pane(&self) -> bool {
        self.focus == 0
    }

    /// Returns whether the click was on what was selected already.
    pub fn mouse(&mut self, mouse: Mouse, model: &ViewModel) -> bool {
        // The last frame may show a pane that has gone since.
        if mouse.pane.is_some_and(|pane| !self.panes[pane].is_visible(model)) {
            return false;
        }
        let before = (self.focus, self.focused().selection(model));
        self.focus = mouse.pane.unwrap_or(self.focus);
        match mouse.gesture {
            Gesture::Scroll(direction) => {
                for _ in 0..WHEEL_STEPS {
                    self.panes[self.focus].act(direction, model);
                }
            }
            Gesture::Click(Some(hit)) if mouse.pane.is_some() => self.panes[self.focus].click(hit, mouse.column, model),
            Gesture::Click(_) => {}
        }
        let on_item = matches!(mouse.gesture, Gesture::Click(Some(Hit::Row(_) | Hit::Address(..))));
        if on_item && mouse.pane.is_some() && before == (self.focus, self.focused().selection(model)) {
            return true;
        }
        self.update_follower(model);
        false
    }

    /// Keeps two panes on the same task, so that the highlighted row or address is in view.
    pub fn update_follower(&mut self, model: &ViewModel) {
        if let Some(follower) = self.layout.follower(self.focus)
            && let Some(task) = self.focused().selection(model).and_then(|item| item.task(model))
        {
            self.panes[follower].select_task(&task, model);
        }
    }

    fn visible(&self, model: &ViewModel) -> Vec<usize> {
        (0..self.panes.len()).filter(|&pane| self.panes[pane].is_visible(model)).collect()
    }

    /// At a pane's edge the arrows lead on to the next pane.
    fn move_cursor(&mut self, action: Action, model: &ViewModel) {
        if self.panes[self.focus].act(action, model) {
            self.update_follower(model);
        } else if let Some(pane) = self.layout.beside(self.focus, action) {
            self.focus = pane;
        } else if matches!(action, Action::Up | Action::Down) && !self.maximised {
            self.move_focus(action == Action::Down, false, model);
        }
    }

    fn move_focus(&mut self, forwards: bool, wrap_around: bool, model: &ViewModel) {
        let mut order = self.visible(model);
        if !forwards {
            order.reverse();
        }
        let next = order.iter().skip_while(|&&pane| pane != self.focus).nth(1);
        self.focus = *next.unwrap_or(if wrap_around { &order[0] } else { &self.focus });
    }

    /// The focused pane has the first claim on an action, and the main pane the second.
    fn handler(&self, action: Action) -> Option<usize> {
        [self.focus, 0].into_iter().find(|&pane| self.panes[pane].actions().own.contains(&action))
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect, context: Context) {
        let selection = self.focused().selection(context.model).filter(|_| context.focused);
        let mut areas = vec![(self.focus, area)];
        if self.maximised || area.height < 14 || self.visible(context.model).len() == 1 {
            self.panes[self.focus].measure(area.width.saturating_sub(2), area.height.saturating_sub(2), context);
        } else {
            areas = self.layout.arrange(&mut self.panes, area, context);
            self.layout.draw(canvas, &self.filter, Context { focused: false, ..context });
        }
        for (pane, area) in areas {
            let focused = context.focused && pane == self.focus;
            let highlight = selection.as_ref().filter(|_| !focused);
            canvas.on_click(area, Hit::Pane(pane));
            self.panes[pane].draw(canvas, area, Context { focused, highlight, ..context });
        }
    }

    pub fn act(&mut self, action: Action, model: &ViewModel) {
        match (action, self.handler(action)) {
            (Action::Maximise, _) => self.maximised = !self.maximised,
            (Action::NextPane | Action::PreviousPane, _) => self.move_focus(action == Action::NextPane, true, model),
            (_, Some(pane)) => _ = self.panes[pane].act(action, model),
            (_, None) => self.move_cursor(action, model),
        }
    }

    /// Clears the filter, or else restores a maximised pane. Returns whether there was either to undo.
    pub fn undo(&mut self) -> bool {
        !std::mem::take(&mut self.filter).text.is_empty() || std::mem::take(&mut self.maximised)
    }

    pub fn handles(&self, action: Action, model: &ViewModel) -> bool {
        match action {
            Action::Maximise | Action::NextPane | Action::PreviousPane => self.visible(model).len() > 1,
            _ => self.handler(action).is_some(),
        }
    }

    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    pub fn set_filter(&mut self, filter: Filter) {
        self.filter = filter;
    }

    pub fn subscriptions(&self) -> Vec<Subscription> {
        let mut subscriptions: Vec<_> = self.panes.iter().flat_map(|pane| pane.subscriptions(&self.filter)).collect();
        subscriptions.dedup();
        subscriptions
    }

    pub fn query(&mut self, model: &ViewModel) -> Option<Effect> {
        self.panes.iter_mut().find_map(|pane| pane.query(model))
    }

    pub fn receive(&mut self, mut answer: Event, model: &ViewModel) -> Option<Event> {
        for pane in &mut self.panes {
            answer = pane.receive(answer, model)?;
        }
        Some(answer)
    }
}

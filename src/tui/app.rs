//! The console as a state machine that does no I/O. `App` routes each event to the component that it is for, and
//! shares the screen out among the components.

use std::time::Instant;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers, MouseEvent};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};

use super::commands::{self, Intent};
use super::dialog::{Answer, Dialog};
use super::footer::{Footer, draw_hints};
use super::header;
use super::options::Options;
use super::prelude::*;
use super::router::Router;
use super::status::StatusLine;
use crate::api::{Command, Frame, Reply, Snapshot, ViewCommand};
use crate::model::Error;

pub struct App {
    options: Options,
    /// The frame is a screenshot, which has no cursor, keys or history.
    screenshot: bool,
    model: ViewModel,
    router: Router,
    dialog: Option<Box<dyn Dialog>>,
    status: StatusLine,
    footer: Footer,
    /// What a click on the last frame means.
    hits: Vec<(Rect, Hit)>,
    effects: Vec<Effect>,
}

impl App {
    pub fn new(options: Options, now: Instant) -> Self {
        Self {
            model: ViewModel::new(options.patience, options.read_only, now),
            options,
            screenshot: false,
            router: Router::new(),
            dialog: None,
            status: StatusLine::default(),
            footer: Footer::default(),
            hits: Vec::new(),
            effects: Vec::new(),
        }
    }

    pub(super) fn for_screenshot(options: Options, snapshot: Snapshot) -> Self {
        let mut app = Self { screenshot: true, ..Self::new(options, Instant::now()) };
        app.apply(Frame::Snapshot(Box::new(snapshot)));
        app
    }

    pub fn handle(&mut self, event: Event, now: Instant) {
        self.model.set_clock(now);
        match event {
            Event::Input(input) => self.input(&input),
            Event::Tick => {
                self.status.expire(now);
                self.model.tick();
            }
            Event::Frame(Ok(frame)) => self.apply(frame),
            Event::Frame(Err(error)) => self.model.disconnect(error.message),
            Event::SearchResults(frame) => self.model.apply_search_results(frame),
            Event::Settings(answer) => self.model.set_settings(answer),
            Event::Replied(number, reply) => self.replied(number, reply),
            answer => _ = self.router.receive(answer, &self.model),
        }
        if !matches!(self.model.connection, Connection::Live { .. }) {
            // After a reconnection, the id in a confirmation could mean another thing.
            self.dialog.take_if(|dialog| !dialog.is_form());
        }
    }

    /// Everything that should be kept coming now.
    pub fn subscriptions(&self) -> Vec<Subscription> {
        self.router.subscriptions()
    }

    /// Hands over what is to be done.
    pub fn effects(&mut self) -> Vec<Effect> {
        if !self.model.is_connecting() {
            self.effects.extend(self.router.query(&self.model));
        }
        std::mem::take(&mut self.effects)
    }

    /// The first frame decides which tab the console opens on.
    fn apply(&mut self, frame: Frame) {
        let first = self.model.is_connecting();
        self.model.apply(frame);
        let applications = &self.model.summary().source.applications;
        if first && !applications.is_empty() && !applications.iter().any(|application| application.chosen) {
            self.router.show(Action::Applications);
        } else if first && self.model.is_replay_over() && !self.screenshot {
            self.router.show(Action::Timeline);
        }
    }

    fn input(&mut self, input: &Input) {
        // A letter of a filter acts on no row, and the rows are about to be chosen anew.
        if !(self.footer.is_typing() && input.is_key()) {
            self.router.refresh(&mut self.model);
        }
        let (action, modifiers) = match input {
            Input::Mouse(mouse) => return self.mouse(*mouse),
            Input::Key(key) if key.kind != KeyEventKind::Release => (self.options.keys.action(*key), key.modifiers),
            Input::Paste(_) => (None, KeyModifiers::NONE),
            _ => return,
        };
        // Over a slow link Esc and the next key arrive as one, which reads as Alt. In text, Alt moves by words.
        let in_text = self.footer.is_typing() || self.dialog.as_ref().is_some_and(|dialog| dialog.is_form());
        if let Input::Key(key @ KeyEvent { code: KeyCode::Char(_), .. }) = *input
            && modifiers.contains(KeyModifiers::ALT)
            && action.is_none()
            && !in_text
        {
            self.input(&Input::Key(KeyCode::Esc.into()));
            return self.input(&Input::Key(KeyEvent { modifiers: modifiers - KeyModifiers::ALT, ..key }));
        }
        self.status.dismiss();
        match (action, &mut self.dialog) {
            (Some(action @ (Action::Suspend | Action::Redraw)), _) if modifiers.contains(KeyModifiers::CONTROL) => {
                self.act(action)
            }
            (_, Some(_)) if is_cancel(input) => self.dialog = None,
            (_, Some(dialog)) => {
                let answer = dialog.input(input);
                self.answer(answer);
            }
            _ if self.footer.is_typing() => self.footer.type_filter(input, self.router.front_mut()),
            (Some(action), None) => self.act(action),
            (None, None) => {}
        }
    }

    fn mouse(&mut self, event: MouseEvent) {
        let Some(mouse) = Mouse::locate(event, &self.hits) else { return };
        if let Some(dialog) = &mut self.dialog {
            let Gesture::Click(Some(hit)) = mouse.gesture else { return };
            let answer = dialog.click(hit);
            return self.answer(answer);
        }
        self.footer.stop_typing();
        if let Gesture::Click(Some(Hit::Action(action))) = mouse.gesture {
            self.act(action);
        } else if let Gesture::Click(Some(Hit::Seek(bar))) = mouse.gesture {
            if let Some(time) = header::replay_time_at(bar, mouse.column, &self.model) {
                self.send(Command::View(ViewCommand::Seek(time)));
            }
        } else if self.router.mouse(mouse, &self.model) {
            self.act(Action::Open);
        }
    }

    fn act(&mut self, action: Action) {
        let selection = self.router.front().focused().selection(&self.model);
        if let Some(reason) = self.router.refusal(action, selection.as_ref(), &self.model) {
            return self.notify(Tone::Warn, reason);
        }
        match action {
            Action::Quit => self.effects.push(Effect::Quit),
            Action::Suspend => self.effects.push(Effect::Suspend),
            Action::Redraw => self.effects.push(Effect::Repaint),
            Action::Filter => self.footer.start_typing(self.router.front()),
            Action::Theme => match self.options.themes.switch().map(|name| format!("theme: {name}")) {
                Ok(name) => self.notify(Tone::Accent, name),
                Err(error) => self.notify(Tone::Bad, error.message),
            },
            _ if action.entry().group.is_command() => {
                match commands::resolve(action, selection.as_ref(), &self.model) {
                    Ok(Intent::Send(command)) => _ = self.send(command),
                    Ok(Intent::Ask(build)) => self.dialog = Some(build(&self.model)),
                    Err(reason) => self.notify(Tone::Warn, reason.into()),
                }
            }
            _ => {
                if let Some(command) = self.router.act(action, selection.as_ref(), &self.model) {
                    self.send(command);
                }
            }
        }
    }

    fn answer(&mut self, answer: Answer) {
        match answer {
            Answer::Undecided => {}
            Answer::Cancel => self.dialog = None,
            Answer::Send(command) => {
                let number = self.send(command);
                self.dialog.take_if(|dialog| !number.is_some_and(|number| dialog.await_reply(number)));
            }
        }
    }

    /// Every command leaves through here. Returns the number that its reply will have.
    fn send(&mut self, command: Command) -> Option<u64> {
        if self.model.read_only && !matches!(command, Command::View(_)) {
            self.notify(Tone::Warn, commands::READ_ONLY.into());
            return None;
        }
        let number = self.status.begin(&command);
        self.effects.push(Effect::Send(number, command));
        Some(number)
    }

    fn replied(&mut self, number: u64, reply: Result<Reply, Error>) {
        let was_announced = self.status.finish(number);
        let is_for_dialog = self.dialog.as_mut().is_some_and(|dialog| dialog.receive(number, reply.as_ref().err()));
        self.dialog.take_if(|_| is_for_dialog && reply.is_ok());
        match reply {
            Ok(reply) if was_announced && !reply.message.is_empty() => self.notify(Tone::Good, reply.message),
            Err(error) if !is_for_dialog => self.notify(Tone::Bad, error.message),
            _ => {}
        }
    }

    fn notify(&mut self, tone: Tone, text: String) {
        self.status.notify(tone, text, self.model.clock);
    }

    /// Draws the whole screen, and returns where the user is typing.
    pub fn draw(&mut self, buffer: &mut Buffer) -> Option<Position> {
        self.router.refresh(&mut self.model);
        let (area, theme, screenshot) = (buffer.area, &self.options.themes.current, self.screenshot);
        let context =
            Context { model: &self.model, keys: &self.options.keys, screenshot, focused: !screenshot, highlight: None };
        let mut canvas = Canvas::new(buffer, theme);
        let rest = area.below(header::draw(&mut canvas, area, self.router.tab(), context));
        let footer_height = u16::from(rest.height >= 4 && !screenshot);
        let (above_footer, status_has_line) = (rest.band(0, rest.height - footer_height), rest.height >= 12);
        self.router.draw(&mut canvas, above_footer.band(0, above_footer.height - u16::from(status_has_line)), context);
        if rest.height >= 4 {
            self.status.draw(&mut canvas, above_footer, status_has_line || screenshot, &self.router, &self.model);
        }
        let footer = rest.below(above_footer.height);
        if let Some(dialog) = &mut self.dialog {
            let behind = area.band(0, area.height - footer_height);
            canvas.disable(behind);
            dialog.draw(&mut canvas, behind, &self.model);
            draw_hints(&mut canvas, footer, dialog.hints());
        } else {
            self.footer.draw(&mut canvas, footer, &self.router, context);
        }
        let caret;
        (self.hits, caret) = canvas.finish();
        self.options.fallback.apply(buffer, theme.background);
        caret
    }
}

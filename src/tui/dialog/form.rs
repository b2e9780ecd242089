//! Forms. One stays open until its command succeeds, so a refusal loses nothing that was typed.

use std::str::FromStr;

use crossterm::event::{Event, KeyCode};
use ratatui::layout::Rect;
use tui_input::backend::crossterm::EventHandler;
use tui_input::{Input, InputRequest};

use super::{Answer, text_width, window};
use crate::api::{Command, Program, Submission};
use crate::model::GPU;
use crate::tui::board::Board;
use crate::tui::hit::{Hit, scrolled};
use crate::tui::look::canvas::{Canvas, Parts, cells};
use crate::tui::look::theme::Tone;
use crate::tui::look::words::wrapped;

const LONGEST_INPUT: usize = 16_384;
const LABEL: u16 = 12;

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

struct Field {
    label: &'static str,
    input: Input,
    /// Shown while it is empty.
    hint: String,
}

/// The field at fault, and what is wrong with it.
type Mistake = (usize, String);

enum Purpose {
    Request,
    Target,
    Submit,
    Prioritise(String),
}

pub struct Form {
    purpose: Purpose,
    title: String,
    verb: &'static str,
    fields: Vec<Field>,
    remark: String,
    pub at: usize,
    pub error: Option<String>,
    /// The number of its command, while that is in flight.
    pub flight: Option<u64>,
}

fn field(label: &'static str, hint: impl Into<String>) -> Field {
    Field { label, input: Input::default(), hint: hint.into() }
}

fn allocation_remark(board: &Board) -> String {
    let dynamic = board.summary().dynamic_allocation.as_ref().map(|_| " Dynamic allocation may change that later.");
    format!("Executors now: {}.{}", board.executor_tally(), dynamic.unwrap_or_default())
}

impl Form {
    fn new(purpose: Purpose, title: impl Into<String>, verb: &'static str, fields: Vec<Field>, remark: String) -> Self {
        Self { purpose, title: title.into(), verb, fields, remark, at: 0, error: None, flight: None }
    }

    pub fn request(board: &Board) -> Self {
        let usual =
            board.summary().executor_shape.as_ref().map_or("as usual".into(), |shape| shape.count(GPU).to_string());
        let fields = vec![field("How many", "1"), field("GPUs each", usual)];
        Self::new(Purpose::Request, "Request executors", "Request", fields, allocation_remark(board))
    }

    pub fn target(board: &Board) -> Self {
        let remark = allocation_remark(board) + " A lower target withdraws requests and retires idle executors.";
        Self::new(Purpose::Target, "Set the target", "Set", vec![field("Executors", "how many in all")], remark)
    }

    pub fn prioritise(board: &Board, job: &str) -> Self {
        let now = board.job_named(job).and_then(|job| job.priority).map(|now| format!("It is {now} now. "));
        let (fields, remark) =
            (vec![field("Priority", "a whole number")], now.unwrap_or_default() + "Higher goes first.");
        Self::new(Purpose::Prioritise(job.into()), format!("Priority of job {job}"), "Set", fields, remark)
    }

    pub fn submit() -> Self {
        let fields = vec![
            field("Command", "python train.py --seed {}"),
            field("GPUs", "the default; or 2, 0.25, 1/3, 0"),
            field("Name", "from the command"),
            field("Array", "one task; or 1-100"),
            field("Priority", "0"),
            field("After", "nothing; or 12, 13.4"),
            field("Retries", "0"),
            field("Time limit", "none; or 2h"),
        ];
        let remark = "It runs with the console's directory and environment, and no shell.".into();
        Self::new(Purpose::Submit, "Submit a job", "Submit", fields, remark)
    }

    fn text(&self, at: usize) -> Option<&str> {
        Some(self.fields[at].input.value().trim()).filter(|text| !text.is_empty())
    }

    fn parsed<T: FromStr<Err: ToString>>(&self, at: usize) -> Result<Option<T>, Mistake> {
        self.text(at).map(|text| text.parse().map_err(|error: T::Err| (at, error.to_string()))).transpose()
    }

    fn number<T: FromStr>(&self, at: usize) -> Result<Option<T>, Mistake> {
        let read =
            |text: &str| text.parse().map_err(|_| (at, format!("{text:?} won't do; write a whole number like 2")));
        self.text(at).map(read).transpose()
    }

    fn submission(&self) -> Result<Submission, Mistake> {
        let line = self.text(0).ok_or((0, "give a command to run".to_owned()))?;
        let args = shlex::split(line).ok_or((0, "a quote is not closed".to_owned()))?;
        let bare = |arg: &&String| ["|", "||", "&&", ";", ">", ">>", "<", "&", "2>&1"].contains(&arg.as_str());
        if let Some(operator) = args.iter().filter(bare).find(|arg| line.split_whitespace().any(|word| word == *arg)) {
            return Err((0, format!("{operator} needs a shell; write sh -c '…'")));
        }
        let after = self.text(5).unwrap_or("").split([',', ' ']).filter(|id| !id.is_empty()).map(str::parse);
        let limit = self.parsed::<humantime::Duration>(7)?;
        Ok(Submission {
            program: Program::here(args.into_iter().map(Into::into)).map_err(|error| (0, error.to_string()))?,
            resources: self.parsed(1)?.map(|amount| (GPU.to_owned(), amount)).into_iter().collect(),
            name: self.parsed(2)?,
            array: self.parsed(3)?,
            priority: self.number(4)?.unwrap_or(0),
            after: after.collect::<Result<_, _>>().map_err(|error| (5, error))?,
            retries: self.number(6)?.unwrap_or(0),
            time_limit_ms: limit.map(|limit| u64::try_from(limit.as_millis()).unwrap_or(u64::MAX)),
            ..Submission::default()
        })
    }

    fn command(&self) -> Result<Command, Mistake> {
        let missing = || (0, "write a whole number like 2".to_owned());
        Ok(match &self.purpose {
            Purpose::Request => Command::Request { count: self.number(0)?.unwrap_or(1), gpus: self.number(1)? },
            Purpose::Target => Command::Target { count: self.number(0)?.ok_or_else(missing)? },
            Purpose::Prioritise(id) => {
                Command::Prioritise { id: id.clone(), priority: self.number(0)?.ok_or_else(missing)? }
            }
            Purpose::Submit => Command::Submit(Box::new(self.submission()?)),
        })
    }

    pub fn accept(&mut self) -> Answer {
        match self.command() {
            _ if self.flight.is_some() => {}
            Ok(command) => return Answer::Send(command),
            Err((at, words)) => (self.at, self.error) = (at, Some(format!("{}: {words}", self.fields[at].label))),
        }
        Answer::Undecided
    }

    pub fn input(&mut self, event: &Event) -> Answer {
        let count = self.fields.len();
        match event.as_key_event().map(|key| key.code) {
            Some(KeyCode::Enter) => return self.accept(),
            Some(KeyCode::Tab | KeyCode::Down) => self.at = (self.at + 1) % count,
            Some(KeyCode::BackTab | KeyCode::Up) => self.at = (self.at + count - 1) % count,
            _ => edit(&mut self.fields[self.at].input, event),
        }
        Answer::Undecided
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let (tone, words) = match &self.error {
            _ if self.flight.is_some() => (Tone::Accent, "sending…"),
            Some(error) => (Tone::Bad, error.as_str()),
            None => (Tone::Dim, self.remark.as_str()),
        };
        let (remark, count) = (wrapped(words, text_width(area)), self.fields.len());
        let body =
            window(canvas, area, Tone::Accent, &self.title, cells(count + 1 + remark.len()), Some(self.verb), true);
        let page = usize::from(body.height).saturating_sub(remark.len()).clamp(1, count);
        let top = scrolled(0, self.at, count, page);
        for (y, (at, field)) in (0..).zip(self.fields.iter().enumerate().skip(top).take(page)) {
            let (line, current) = (body.row(y), at == self.at);
            canvas.text(line.part(0, LABEL - 1), if current { Tone::Accent } else { Tone::Text }, field.label);
            canvas.text(
                line.after(LABEL - 1),
                if current { Tone::Accent } else { Tone::Border },
                if current { "▸" } else { "│" },
            );
            let place = line.after(LABEL + 1);
            if field.input.value().is_empty() {
                canvas.text(place, Tone::Dim, &field.hint);
            }
            if current {
                canvas.input(place, &field.input);
            } else {
                canvas.text(place, Tone::Text, field.input.value());
            }
            canvas.hits.push((line, Hit::Field(at)));
        }
        let rest = body.below(body.height.saturating_sub(cells(remark.len())).max(cells(page)));
        (0..rest.height).zip(&remark).for_each(|(y, line)| _ = canvas.text(rest.row(y), tone, line));
    }
}

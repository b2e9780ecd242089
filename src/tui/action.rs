//! The one table of actions. It drives the keys, the footer, the help, the manual and what
//! read-only hides.

use self::Action::*;
use crate::api::Ability;

impl Group {
    pub fn title(self) -> &'static str {
        GROUP_TITLES[self as usize]
    }

    pub fn changes_source(self) -> bool {
        matches!(self, Self::Executors | Self::Queue)
    }

    /// Whether the group's actions become commands for the source.
    pub fn is_command(self) -> bool {
        self.changes_source() || self == Self::Replay
    }
}

pub struct Entry {
    pub action: Action,
    pub group: Group,
    /// The action's name in `keys.toml`, and in the footer.
    pub name: &'static str,
    /// The default keys, between spaces.
    pub keys: &'static str,
    pub help: &'static str,
}

macro_rules! actions {
    ($($group:ident $title:literal { $($action:ident $name:literal $keys:literal $help:literal,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Action { $($($action,)*)* }

        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Group { $($group,)* }

        const GROUP_TITLES: &[&str] = &[$($title,)*];

        pub const ACTIONS: &[Entry] = &[$($(
            Entry { action: Action::$action, group: Group::$group, name: $name, keys: $keys, help: $help },
        )*)*];
    };
}

actions! {
    Inspect "Look closer" {
        Open "details" "enter" "details of the selection",
        Logs "logs" "L" "the selected task's live log",
        Idle "idle" "i" "go to the next held but idle GPU",
        Filter "filter" "/" "filter by words; !word excludes",
        Sort "sort" "s" "sort by the next column",
        Reverse "reverse" "S" "reverse the order",
        ZoomOut "zoom" "z -" "zoom the map or timeline out",
        ZoomIn "zoom-in" "Z +" "zoom in",
        Maximise "full" "f" "give a pane the whole screen",
        Stream "stream" "e" "in a log: stdout or stderr",
        Wrap "wrap" "w" "in a log: wrap long lines",
        Back "back" "esc" "go back, or clear the filter",
    }
    Executors "Executors" {
        Request "request" "n" "request executors",
        Target "target" "t" "set how many are wanted",
        Kill "kill" "ctrl-d K" "kill the executor",
        Replace "replace" "R" "kill it and ask for another",
        Drain "drain" "D" "let it finish its tasks and exit",
        Withdraw "withdraw" "W" "withdraw the request",
    }
    Queue "Queue" {
        Submit "submit" "a" "submit a job",
        Cancel "cancel" "c" "cancel the task or job",
        Retry "retry" "r" "queue again what did not succeed",
        Prioritise "priority" "p" "set the job's priority",
        Hold "hold" "H" "hold or release the job",
        Pause "pause" "P" "pause or resume the queue",
    }
    Views "Views" {
        Deck "deck" "1" "the map, and what runs and waits",
        Gpus "gpus" "2" "every address and its readings",
        Tasks "tasks" "3" "tasks, the ended ones too",
        Jobs "jobs" "4" "jobs, progress and GPU-hours",
        Executors "executors" "5" "executors, the ended ones too",
        Timeline "timeline" "6" "who held each address when",
        Events "events" "7" "what has happened",
        Settings "settings" "8" "settings in force, with origins",
        Alerts "alerts" "! 9" "what needs attention",
        Applications "applications" "A" "choose a Spark application",
    }
    Move "Move" {
        Up "up" "up k" "up",
        Down "down" "down j" "down",
        Left "left" "left h" "left",
        Right "right" "right l" "right",
        PageUp "page-up" "pageup ctrl-b" "a page up",
        PageDown "page-down" "pagedown ctrl-f" "a page down",
        Top "top" "g home" "to the start",
        Bottom "bottom" "G end" "to the end; follow a log",
        NextPane "pane" "tab" "the next pane",
        PreviousPane "previous-pane" "backtab" "the previous pane",
    }
    Replay "Event log" {
        Play "play" "space" "play or pause",
        Rewind "rewind" "[" "go back a twentieth of the log",
        Forward "forward" "]" "go on a twentieth of the log",
        Slower "slower" "<" "half the speed",
        Faster "faster" ">" "twice the speed",
    }
    Console "Console" {
        Theme "theme" "T" "the next theme",
        Help "help" "? f1" "keys and symbols",
        Redraw "redraw" "ctrl-l" "paint the screen again",
        Suspend "suspend" "ctrl-z" "suspend to the shell",
        Quit "quit" "q ctrl-c" "quit; the work keeps running",
    }
}

// The footer's actions for each kind of component: the most useful first, since a narrow window shows only a few.
pub const MACHINE_HINTS: &[Action] = &[
    Play, Rewind, Forward, Request, Withdraw, Kill, Open, Logs, Idle, ZoomOut, NextPane, Filter, Drain, Replace,
    Target, Submit, Sort, Slower, Faster, Maximise, Pause, Theme,
];
pub const WORK_HINTS: &[Action] = &[
    Play, Open, Logs, Cancel, Retry, Submit, Filter, Sort, ZoomOut, NextPane, Prioritise, Pause, Request, Rewind,
    Forward, Maximise, Theme,
];
pub const PAGE_HINTS: &[Action] =
    &[Back, Stream, Wrap, Filter, Logs, Open, Cancel, Retry, Kill, Withdraw, Drain, Replace, Prioritise];

impl Action {
    pub fn entry(self) -> &'static Entry {
        &ACTIONS[self as usize]
    }

    /// What the source must be able to do for the action.
    pub fn needs(self) -> Option<Ability> {
        match self {
            Self::Request | Self::Target => Some(Ability::Request),
            Self::Kill | Self::Replace => Some(Ability::Kill),
            Self::Drain => Some(Ability::Drain),
            Self::Withdraw => Some(Ability::Withdraw),
            Self::Logs => Some(Ability::Logs),
            _ => (self.entry().group == Group::Queue).then_some(Ability::Queue),
        }
    }

    /// For an action that only some components handle: what to tell the user elsewhere.
    pub fn when_unhandled(self) -> Option<&'static str> {
        match self {
            Self::Filter => Some("this view has no filter"),
            Self::Sort | Self::Reverse => Some("only a table can be sorted"),
            Self::ZoomIn | Self::ZoomOut => Some("only the map and the timeline zoom"),
            Self::Maximise | Self::NextPane | Self::PreviousPane => Some("this view has one pane"),
            Self::Stream | Self::Wrap => Some("open a log first"),
            _ => None,
        }
    }
}

//! The links between the core and its executors and `run` clients. Each way keeps its order.

use std::time::Duration;

use super::agenda::{Agenda, Happening, ToClient, ToCore, ToProcess};
use crate::executor::machine::Input;
use crate::link::{ToExecutor, ToRunClient};
use crate::model::Time;

#[derive(Clone, Copy, PartialEq)]
pub enum Endpoint {
    Process(usize),
    Client(usize),
}

struct Link {
    endpoint: Endpoint,
    life: u32,
    /// When the last message in each direction arrives.
    up: Time,
    down: Time,
    is_open: bool,
}

#[derive(Default)]
pub struct Network(Vec<Link>);

impl Network {
    pub fn open(&mut self, endpoint: Endpoint, agenda: &Agenda) -> usize {
        self.0.push(Link { endpoint, life: agenda.life, up: agenda.now(), down: agenda.now(), is_open: true });
        self.0.len() - 1
    }

    pub fn endpoint(&self, link: usize) -> Endpoint {
        self.0[link].endpoint
    }

    pub fn send_up(&mut self, link: usize, input: ToCore, agenda: &mut Agenda) {
        let link = &mut self.0[link];
        if link.is_open {
            link.up = link.up.max(agenda.arrival());
            agenda.at(link.up, Happening::Core(link.life, input));
        }
    }

    pub fn send_to_executor(&mut self, link: usize, message: ToExecutor, agenda: &mut Agenda) {
        let Endpoint::Process(number) = self.endpoint(link) else { panic!("a client is sent {message:?}") };
        self.send_down(link, Happening::Process(number, ToProcess::Link(link, Input::Core(message))), agenda);
    }

    pub fn send_to_client(&mut self, link: usize, message: ToRunClient, agenda: &mut Agenda) {
        let Endpoint::Client(number) = self.endpoint(link) else { panic!("an executor is sent {message:?}") };
        self.send_down(link, Happening::Client(number, ToClient::Link(link, Some(message))), agenda);
    }

    fn send_down(&mut self, link: usize, happening: Happening, agenda: &mut Agenda) {
        let link = &mut self.0[link];
        if link.is_open {
            link.down = link.down.max(agenda.arrival());
            agenda.at(link.down, happening);
        }
    }

    /// Both ends hear of it after what was already sent.
    pub fn close(&mut self, number: usize, agenda: &mut Agenda) {
        let link = &mut self.0[number];
        if std::mem::take(&mut link.is_open) {
            let closed = match link.endpoint {
                Endpoint::Process(process) => Happening::Process(process, ToProcess::Link(number, Input::Disconnected)),
                Endpoint::Client(client) => Happening::Client(client, ToClient::Link(number, None)),
            };
            agenda.at(link.down, closed);
            agenda.at(link.up, Happening::Core(link.life, ToCore::Closed(number, Duration::ZERO)));
        }
    }

    pub fn close_all(&mut self, agenda: &mut Agenda) {
        (0..self.0.len()).for_each(|link| self.close(link, agenda));
    }

    /// Nothing more gets through, and each end finds out by its heartbeat.
    pub fn cut(&mut self, number: usize, timeout: Duration, agenda: &mut Agenda) {
        let link = &mut self.0[number];
        if std::mem::take(&mut link.is_open) {
            agenda.at(link.up + timeout, Happening::Core(link.life, ToCore::Closed(number, timeout)));
        }
    }
}

//! What every pretend process acts on.

use super::agenda::Agenda;
use super::network::Network;
use super::truth::Truth;
use crate::link::{Cause, End};
use crate::model::Run;

pub struct Surroundings {
    pub agenda: Agenda,
    pub network: Network,
    pub truth: Truth,
}

impl Surroundings {
    /// The end of a command. One in six that is left alone fails.
    pub fn end(&mut self, run: Run, cause: Cause) -> End {
        let code = if cause == Cause::Exit { i32::from(self.agenda.rng.u8(..6) == 0) } else { 143 };
        let end = End { run, lasted_ms: 10, code, cause, log_error: None };
        self.truth.end(&end);
        end
    }
}

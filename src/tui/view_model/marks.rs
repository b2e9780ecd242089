//! The letter and colour of each running task. A task keeps its own for as long as it runs.

use std::collections::HashMap;

use crate::api::TaskView;
use crate::model::TaskState;

const LETTERS: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark(pub usize);

impl Mark {
    pub fn letter(self) -> &'static str {
        &LETTERS[self.0..=self.0]
    }
}

#[derive(Default)]
pub struct Marks {
    /// For each running task, its place in the snapshot and its mark.
    tasks: HashMap<String, (usize, Mark)>,
}

impl Marks {
    pub fn update(&mut self, tasks: &[TaskView]) {
        const GONE: usize = usize::MAX;
        for (place, _) in self.tasks.values_mut() {
            *place = GONE;
        }
        let (mut uses, mut new) = ([0u32; LETTERS.len()], Vec::new());
        for (at, task) in tasks.iter().enumerate().filter(|(_, task)| task.state == TaskState::Running) {
            match self.tasks.get_mut(&task.id) {
                Some((place, mark)) => (*place, uses[mark.0]) = (at, uses[mark.0] + 1),
                None => new.push(at),
            }
        }
        self.tasks.retain(|_, (place, _)| *place != GONE);
        for at in new {
            let mark = (0..uses.len()).min_by_key(|&mark| uses[mark]).unwrap_or(0);
            uses[mark] += 1;
            self.tasks.insert(tasks[at].id.clone(), (at, Mark(mark)));
        }
    }

    pub fn get(&self, task: &str) -> Option<(usize, Mark)> {
        self.tasks.get(task).copied()
    }
}

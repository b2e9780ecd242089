//! How many executors are wanted, and of what sizes.

use std::collections::VecDeque;

use crate::api::limits;
use crate::model::Shape;
use crate::sched::context::Context;
use crate::sched::reason::Refusal;
use crate::sched::settings::Settings;

#[derive(Debug, Default)]
pub struct Target {
    count: u32,
    /// What the operator has asked for, below which dynamic allocation doesn't go until executors idle.
    floor: u32,
    /// The sizes of the next requests. When there are none, the default size.
    shapes: VecDeque<Shape>,
}

impl Target {
    pub fn new(count: u32, floor: u32) -> Self {
        Self { count, floor, shapes: VecDeque::new() }
    }

    pub fn check(count: u64, settings: &Settings) -> Result<(), Refusal> {
        match settings.dynamic.and_then(|dynamic| dynamic.max) {
            Some(max) if count > max.into() => Err(Refusal::AboveMaximum { count, max }),
            _ if count > limits::EXECUTORS.into() => Err(Refusal::TooManyExecutors(count)),
            _ => Ok(()),
        }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn floor(&self) -> u32 {
        self.floor
    }

    pub fn set(&mut self, count: u32, context: &Context) {
        let dynamic = context.settings().dynamic.filter(|_| !context.is_stopping());
        self.count = count.max(dynamic.map_or(0, |dynamic| dynamic.min));
    }

    pub fn set_floor(&mut self, floor: u32) {
        self.floor = floor;
    }

    /// For one of the `staying` that is about to stop counting. A target that is already below their number stays.
    pub fn lower(&mut self, staying: u32, context: &Context) {
        self.floor = self.floor.saturating_sub(1);
        if staying <= self.count {
            self.set(self.count.saturating_sub(1), context);
        }
    }

    pub fn shapes(&self) -> &VecDeque<Shape> {
        &self.shapes
    }

    pub fn add_shapes(&mut self, shape: Shape, count: u32) {
        self.shapes.extend(std::iter::repeat_n(shape, count as usize));
    }

    /// The next request will have the devices of `old`. Its cores were whatever it was given.
    pub fn replace(&mut self, old: &Shape, settings: &Settings) {
        self.shapes.push_front(settings.shape_with(old.resources.clone()));
    }

    pub fn take_shape(&mut self, settings: &Settings) -> Shape {
        self.shapes.pop_front().unwrap_or_else(|| settings.default_shape())
    }

    pub fn drop_unneeded_shapes(&mut self, staying: u32) {
        self.shapes.truncate(self.count.saturating_sub(staying) as usize);
    }
}

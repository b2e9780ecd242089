//! The states that users see, each with the one word that names it everywhere.

use std::fmt::Display;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr, VariantArray};

use super::text::joined;

/// The variant that `text` names, in any letter case.
fn by_name<T: VariantArray + Display + Copy>(text: &str) -> Result<T, String> {
    let named = T::VARIANTS.iter().find(|variant| variant.to_string().eq_ignore_ascii_case(text.trim()));
    named.copied().ok_or_else(|| format!("{text:?} is not one of {}", joined(T::VARIANTS, ", ")))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[derive(Default, Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[rustfmt::skip]
pub enum TaskState {
    #[default]
    #[serde(rename = "pending")] Pending,
    #[serde(rename = "running")] Running,
    #[serde(rename = "succeeded")] Succeeded,
    #[serde(rename = "failed")] Failed,
    #[serde(rename = "cancelled")] Cancelled,
    /// Its executor died, and it is not queued again.
    #[serde(rename = "lost")] Lost,
}

impl TaskState {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

impl FromStr for TaskState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        by_name(text)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[rustfmt::skip]
pub enum ExecutorState {
    #[serde(rename = "running")] Running,
    /// Takes no new task, and exits when it has none.
    #[serde(rename = "draining")] Draining,
    /// Out of contact, or dead without having been asked to go.
    #[serde(rename = "lost")] Lost,
    #[serde(rename = "exited")] Exited,
}

impl ExecutorState {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }
}

/// What a manager promises about a request. The ledger's behaviour follows from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[rustfmt::skip]
pub enum Promise {
    /// Level 1: granted or refused at once.
    #[serde(rename = "instant")] Instant,
    /// Level 2: granted when there is room. Never asked for again.
    #[serde(rename = "eventual")] Eventual,
    /// Level 3: may be dropped, and the manager says so.
    #[serde(rename = "acknowledged")] Acknowledged,
    /// Level 4: may vanish silently. The only level with a time-out.
    #[serde(rename = "best-effort")] BestEffort,
}

impl Promise {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn level(self) -> u8 {
        self as u8 + 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[rustfmt::skip]
pub enum Stream {
    #[serde(rename = "stdout")] Stdout,
    #[serde(rename = "stderr")] Stderr,
}

impl Stream {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl FromStr for Stream {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        by_name(text)
    }
}

/// What the bearer of a token may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[derive(Display, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "kebab-case")]
#[rustfmt::skip]
pub enum Role {
    /// Everything but join as an executor.
    #[serde(rename = "operator")] Operator,
    /// Read the state and the logs.
    #[serde(rename = "viewer")] Viewer,
    /// Join as an executor, and nothing else.
    #[serde(rename = "executor")] Executor,
}

impl Role {
    pub const ALL: &[Self] = Self::VARIANTS;

    pub fn name(self) -> &'static str {
        self.into()
    }
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        by_name(text)
    }
}

//! The states that users see, each with the one word that names it everywhere.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! named {
    ($(#[$about:meta])* $type:ident { $($(#[$note:meta])* $variant:ident = $name:literal,)* }) => {
        $(#[$about])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $type { $($(#[$note])* #[serde(rename = $name)] $variant,)* }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, to: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                to.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                (Self::ALL.iter().copied().find(|state| state.name().eq_ignore_ascii_case(text.trim())))
                    .ok_or_else(|| format!("{text:?} is not one of {}", [$($name),*].join(", ")))
            }
        }
    };
}

named! {
    TaskState {
        Pending = "pending",
        Running = "running",
        Succeeded = "succeeded",
        Failed = "failed",
        Cancelled = "cancelled",
        /// Its executor died, and it is not queued again.
        Lost = "lost",
    }
}

impl TaskState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Pending | Self::Running)
    }
}

named! {
    ExecutorState {
        Running = "running",
        /// Takes no new task, and exits when it has none.
        Draining = "draining",
        /// Out of contact, or dead without having been asked to go.
        Lost = "lost",
        Exited = "exited",
    }
}

named! {
    /// What a manager promises about a request. The ledger's behaviour follows from it.
    Promise {
        /// Level 1: granted or refused at once.
        Instant = "instant",
        /// Level 2: granted when there is room. Never asked for again.
        Eventual = "eventual",
        /// Level 3: may be dropped, and the manager says so.
        Acknowledged = "acknowledged",
        /// Level 4: may vanish silently. The only level with a time-out.
        BestEffort = "best-effort",
    }
}

impl Promise {
    pub fn level(self) -> u8 {
        self as u8 + 1
    }
}

named! {
    Stream {
        Stdout = "stdout",
        Stderr = "stderr",
    }
}

named! {
    /// What the bearer of a token may do.
    Role {
        /// Everything but join as an executor.
        Operator = "operator",
        /// Read the state and the logs.
        Viewer = "viewer",
        /// Join as an executor, and nothing else.
        Executor = "executor",
    }
}

//! How a task is told which GPUs are its own.

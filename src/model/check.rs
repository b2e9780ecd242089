//! The three-way check: what a task asks for, what an executor is set to have, and what was found.

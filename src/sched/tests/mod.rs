//! Tests of the scheduler on a pretend clock.

//! Tests: resources.

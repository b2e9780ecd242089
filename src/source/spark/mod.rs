//! Spark as a source: a live application or an event log.

//! The managers that reach a cluster.

//! Alerts and the snapshot formats.

mod alerts;
mod formats;
mod judges;
mod live;
mod scene;

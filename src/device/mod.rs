//! Discovery and telemetry: NVML, AMD, `/dev` and scripts.

//! The commands and metrics that show a fleet.

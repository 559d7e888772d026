//! Sharing and partitioning, with the gates on and off.

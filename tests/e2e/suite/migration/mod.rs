//! From a vendor's driver to Polydra, between the two APIs, and back. All of it is on node1.

mod convert;
mod helm;
mod modes;
mod readmission;
mod round_trip;
mod vendor_drivers;

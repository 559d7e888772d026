//! A job asks for a class in one line, and all of its pods get the same hardware.

mod channels;
mod fabrics;
mod jobs;
mod limits;
mod own_claims;
mod seeded;
mod spanning;
pub mod workload;

//! A job asks for a class in one line, and all of its pods get the same hardware.

mod jobs;
mod limits;
mod seeded;
mod spanning;
mod workload;

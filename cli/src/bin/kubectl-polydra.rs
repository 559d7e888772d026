//! `kubectl polydra`.

mod launch;

fn main() -> std::process::ExitCode {
    launch::as_polydra(env!("CARGO_BIN_NAME"))
}

//! Describes one GPU's MPS control daemon to the supervisor.

use std::path::{Path, PathBuf};

use polydra_model::service::{RunDir, Service, Step};
use polydra_model::{Host, bounded};

use crate::family::nvidia::install::Install;
use crate::family::nvidia::{edits, libraries};

pub const PIPE_VARIABLE: &str = "CUDA_MPS_PIPE_DIRECTORY";
const SERVER: &str = "nvidia-cuda-mps-server";
/// The control program is far smaller.
const MOST_MIB: usize = 64;

/// The driver's programs that MPS needs, as this process sees them.
pub struct Programs {
    control: PathBuf,
    server: PathBuf,
    smi: PathBuf,
}

impl Programs {
    pub fn find(host: &Host, install: &Install) -> Result<Self, String> {
        let find = |name: &str| match edits::program(host, install, name) {
            Some(program) => Ok(host.path(program)),
            None => {
                Err(format!("MPS needs {name}, which this driver lacks; install it on the node"))
            }
        };
        let control = find("nvidia-cuda-mps-control")?;
        Ok(Self { control, server: find(SERVER)?, smi: find("nvidia-smi")? })
    }
}

/// The daemon that holds each of its clients to one of this many shares of a GPU.
pub fn service(
    host: &Host,
    install: &Install,
    device: &str,
    uuid: &str,
    shares: u64,
) -> Result<Service, String> {
    let Programs { control, server, smi } = Programs::find(host, install)?;
    let tenths = 1000 / shares.max(1);
    let percentage = format!("{}.{}", tenths / 10, tenths % 10);
    let strings = |words: &[&str]| words.iter().map(ToString::to_string).collect();
    let run = |program: &Path, args: &[&str]| Step {
        program: program.into(),
        args: strings(args),
        ..Step::default()
    };
    // The control program succeeds whatever the daemon makes of a command, so answers are checked.
    let ask = |input: &str, answers: &[&str]| Step {
        input: input.into(),
        answers: strings(answers),
        ..run(&control, &[])
    };
    let set_mode = |mode| run(&smi, &["-i", uuid, "-c", mode]);
    let set_percentage =
        ask(&format!("set_default_active_thread_percentage {percentage}"), &[&percentage]);
    let flags: &[&str] = if serves_many_users(&control)? { &["-f", "-M"] } else { &["-f"] };

    let mut links = libraries::links(host, install).map_err(|cause| cause.to_string())?;
    links.insert(SERVER.to_owned(), server);
    let dir = RunDir::of(host, device);
    let env = [
        (PIPE_VARIABLE, dir.sockets().display().to_string()),
        ("CUDA_VISIBLE_DEVICES", uuid.into()),
        // A client can connect before any command has been given.
        ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percentage.clone()),
        ("PATH", dir.links().display().to_string()),
        ("LD_LIBRARY_PATH", dir.links().display().to_string()),
    ];
    Ok(Service {
        version: Service::VERSION,
        purpose: format!("MPS with {shares} shares of {uuid}"),
        daemon: run(&control, flags),
        env: env.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        links,
        start: vec![
            set_percentage.clone(),
            set_mode("EXCLUSIVE_PROCESS"),
            // The server is to be the one process that the GPU admits, before any container starts.
            ask("start_server -uid 0", &[]),
            ask("get_server_list", &[""]),
            // Older daemons do not know this command.
            ask(
                &format!("get_server_status {}", Step::LAST_ANSWER),
                &["ACTIVE", "Unknown command"],
            ),
        ],
        probe: set_percentage,
        stop: vec![set_mode("PROHIBITED"), ask("quit -t 1", &[])],
        ..Service::default()
    })
}

/// Whether one server can have clients of several users. The program's help does not say, and one
/// that lacks the flag takes it as a call for its interactive mode. So this looks for the flag's
/// long name in the program itself.
fn serves_many_users(control: &Path) -> Result<bool, String> {
    const FLAG: &[u8] = b"multiuser-server";
    let program = bounded::read(control, MOST_MIB)
        .map_err(|cause| format!("cannot read {}: {cause}", control.display()))?;
    Ok(program.windows(FLAG.len()).any(|window| window == FLAG))
}

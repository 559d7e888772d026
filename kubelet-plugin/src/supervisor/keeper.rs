//! Keeps one service running for as long as its file exists.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use polydra_model::host::entry_names;
use polydra_model::service::{Peers, RunDir, Service, Status, Step};
use polydra_model::{Host, durable, versioned};
use rustix::process::Signal;

use super::network::Network;
use super::process::{self, Daemon};
use crate::engine::cdi::share_with_containers;

/// How soon a daemon's death is noticed.
const TICK: Duration = Duration::from_millis(25);
/// How long a step is tried. A restart cuts the daemon's clients off, so a few lost answers must
/// not cause it: a daemon may drop one caller for the next.
const STEP_DEADLINE: Duration = Duration::from_secs(30);
/// How long a daemon with peers has to start, since it may wait for those that it had before.
const START_WITH_PEERS_DEADLINE: Duration = Duration::from_secs(600);
/// The longest pause between two tries of a step, or two starts of a daemon that does not work.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_secs(10);

pub struct Keeper {
    pub name: String,
    pub host: Host,
    pub file: versioned::File,
    pub dir: RunDir,
    /// Whether the supervisor has been told to end.
    pub is_ending: Arc<AtomicBool>,
}

/// What is asked now of a daemon that is to keep running.
struct Wanted {
    /// `None` if it has none, or if they are not known.
    peers: Option<Peers>,
}

/// One start of a daemon.
struct Run<'a> {
    service: &'a Service,
    daemon: Daemon,
    /// The daemon's network, and the peers that it was last told of.
    peers: Option<(&'a Network, Peers)>,
    has_been_ready: bool,
}

impl Keeper {
    /// Returns once the service has been stopped. Its thread must do nothing else afterwards,
    /// because it has a mount namespace of its own.
    pub fn run(self) {
        if let Err(error) = self.keep() {
            tracing::error!(service = self.name, "{error:#}");
            sleep(RETRY_INTERVAL);
        }
    }

    fn keep(&self) -> Result<()> {
        fs::create_dir_all(self.dir.path()).context("cannot make its directory")?;
        let lock = File::create(self.dir.lock()).context("cannot make its lock")?;
        lock.lock().context("cannot take its lock")?;
        for (dir, mode) in [(self.dir.sockets(), 0o755), (self.dir.shared_memory(), 0o1777)] {
            fs::create_dir_all(&dir)
                .and_then(|()| fs::set_permissions(&dir, Permissions::from_mode(mode)))
                .and_then(|()| share_with_containers(&dir))
                .with_context(|| format!("cannot make {}", dir.display()))?;
        }
        process::use_as_shared_memory(&self.dir.shared_memory())
            .context("cannot give it a /dev/shm of its own")?;
        let mut network = None;
        while !self.is_ending.load(Ordering::Relaxed) {
            let Some(service) = self.file.read::<Service>().context("cannot read its file")? else {
                return self.remove_dir().context("cannot remove its directory");
            };
            if service.peers.is_some() && network.is_none() {
                network = Some(Network::enter(&self.host, &self.dir)?);
            }
            self.run_once(&service, network.as_ref());
        }
        Ok(())
    }

    /// The lock goes last, because it shows the next supervisor what a killed one has left.
    fn remove_dir(&self) -> io::Result<()> {
        for dir in [self.dir.shared_memory(), self.dir.sockets(), self.dir.links()] {
            if dir.exists() {
                fs::remove_dir_all(dir)?;
            }
        }
        // Besides the status, there may be its temporary file.
        let files = entry_names(self.dir.path()).into_iter().map(|name| self.dir.path().join(name));
        files.filter(|file| *file != self.dir.lock()).try_for_each(fs::remove_file)?;
        fs::remove_dir_all(self.dir.path())
    }

    /// Runs the daemon until it fails or is no longer wanted, and leaves none of its processes.
    fn run_once(&self, service: &Service, network: Option<&Network>) {
        let (started, mut run) = (Instant::now(), None);
        let outcome = self.start(service, network).and_then(|new| self.serve(run.insert(new)));
        let cause =
            outcome.as_ref().map_or_else(|error| format!("{error:#}"), |()| "stopped".into());
        tracing::info!(service = self.name, "ending the daemon: {cause}");
        self.report(&Status::Down(cause));
        for step in &service.stop {
            if let Err(error) = process::run(service, step, "") {
                tracing::warn!(service = self.name, "{error:#}");
            }
        }
        if let Some(run) = run.as_mut().filter(|run| run.peers.is_some())
            && let Err(error) = run.daemon.terminate()
        {
            tracing::warn!(service = self.name, "{error:#}");
        }
        drop(run);
        let is_too_soon = || outcome.is_err() && started.elapsed() < RETRY_INTERVAL;
        while is_too_soon() && self.wanted(service).is_some() {
            sleep(TICK);
        }
    }

    fn start<'a>(&self, service: &'a Service, network: Option<&'a Network>) -> Result<Run<'a>> {
        self.make_links(service)?;
        for (name, content) in &service.files {
            fs::write(self.dir.path().join(name), content)
                .with_context(|| format!("cannot write its file {name}"))?;
        }
        let peers = network.zip(service.peers.clone());
        if let Some((network, peers)) = &peers {
            network.set_peers(peers)?;
        }
        Ok(Run { service, daemon: Daemon::start(service)?, peers, has_been_ready: false })
    }

    fn make_links(&self, service: &Service) -> Result<()> {
        let dir = self.dir.links();
        if dir.exists() {
            fs::remove_dir_all(&dir).context("cannot remove its old links")?;
        }
        let mut links = service.links.iter();
        fs::create_dir(&dir)
            .and_then(|()| links.try_for_each(|(name, target)| symlink(target, dir.join(name))))
            .context("cannot make its links")
    }

    /// Returns once the daemon is no longer wanted, or fails once the daemon does.
    fn serve(&self, run: &mut Run) -> Result<()> {
        let (service, mut answer) = (run.service, String::new());
        for step in &service.start {
            let Some(next) = self.pass(run, step, &answer)? else { return Ok(()) };
            answer = next;
        }
        run.has_been_ready = true;
        tracing::info!(service = self.name, "ready: {}", service.purpose);
        loop {
            self.report(&Status::Ready(service.purpose.clone()));
            if !self.wait(run, PROBE_INTERVAL)? || self.pass(run, &service.probe, "")?.is_none() {
                return Ok(());
            }
        }
    }

    /// Repeats a step until it passes, and returns its answer. Returns `None` if the daemon is no
    /// longer wanted.
    fn pass(&self, run: &mut Run, step: &Step, last_answer: &str) -> Result<Option<String>> {
        let may_await_peers = run.peers.is_some() && !run.has_been_ready;
        let within = if may_await_peers { START_WITH_PEERS_DEADLINE } else { STEP_DEADLINE };
        let (deadline, mut pause) = (Instant::now() + within, TICK);
        loop {
            match process::run(run.service, step, last_answer) {
                Ok(answer) => return Ok(Some(answer)),
                Err(error) if Instant::now() > deadline => return Err(error),
                Err(error) => self.report(&Status::Down(format!("{error:#}"))),
            }
            if !self.wait(run, pause)? {
                return Ok(None);
            }
            pause = (pause * 2).min(RETRY_INTERVAL);
        }
    }

    /// Lets this much time pass, unless the daemon dies. Returns whether it is still wanted.
    fn wait(&self, run: &mut Run, time: Duration) -> Result<bool> {
        let end = Instant::now() + time;
        while let Some(Wanted { peers }) = self.wanted(run.service) {
            if let Some(status) = run.daemon.exit_status()? {
                bail!("the daemon ended with {status}");
            }
            if let Some(((network, told), peers)) = run.peers.as_mut().zip(peers)
                && *told != peers
            {
                // A daemon that is still starting may not handle the signal yet. It has no clients
                // either, so it can start again.
                if !run.has_been_ready {
                    return Ok(false);
                }
                network.set_peers(&peers)?;
                run.daemon.signal(Signal::USR1)?;
                *told = peers;
            }
            if Instant::now() >= end {
                return Ok(true);
            }
            sleep(TICK);
        }
        Ok(false)
    }

    /// `None` if the daemon is no longer wanted. A file that cannot be read is no reason to cut its
    /// clients off.
    fn wanted(&self, service: &Service) -> Option<Wanted> {
        if self.is_ending.load(Ordering::Relaxed) {
            return None;
        }
        let Ok(asked) = self.file.read::<Service>() else { return Some(Wanted { peers: None }) };
        let asked = asked.filter(|asked| asked.purpose == service.purpose)?;
        Some(Wanted { peers: asked.peers })
    }

    /// Tenants can fill the file system, and then the old status must not stand.
    fn report(&self, status: &Status) {
        let content = serde_json::json!(status).to_string();
        if let Err(error) = durable::write(&self.dir.status(), content.as_bytes()) {
            tracing::error!(service = self.name, "cannot write its status: {error}");
            drop(fs::remove_file(self.dir.status()));
        }
    }
}

//! The steps of one reset, in their order. Everything here blocks.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::jiff::Timestamp;
use polydra_api::node_status::{ResetAnswer, ResetRequest, ResetState};
use polydra_families::Families;
use polydra_ledger::{Ledger, lock_file};
use polydra_model::{Device, Family, Host, ResetTarget, bounded, pci, physical_name};
use tokio::sync::watch;

use super::facts;
use super::plan::{Action, Facts, Rules, is_recent};
use super::timed_steps::TimedSteps;
use crate::args::Args;
use crate::discovery::health::resets::{Member, Record, Resets, Stage};
use crate::engine::closing::{self, PATIENCE, wait_until};
use crate::engine::device_steps::Steps;
use crate::engine::partitions::{journal, locks_dir};
use crate::state::events::{Event, Events};
use crate::state::sources::Sources;

/// A caller that does not get the device's lock in this time comes again later.
const LOCK_WAIT: Duration = Duration::from_secs(2);

pub struct Procedure {
    pub(super) families: Families,
    pub(super) sources: Sources,
    pub(super) resets: Resets,
    pub(super) rules: Rules,
    host: Host,
    ledger: Arc<Ledger>,
    events: Events,
    /// A change makes every family discover again.
    rescan: watch::Sender<()>,
    /// How long a discovery may take.
    discovery_deadline: Duration,
    locks_dir: PathBuf,
}

impl Procedure {
    pub fn new(
        args: &Args,
        families: Families,
        sources: Sources,
        ledger: Arc<Ledger>,
        events: Events,
        rescan: watch::Sender<()>,
    ) -> Self {
        let (host, dir) = (Host::new(&args.host_root), args.plugin_dir());
        let rules = Rules {
            is_automatic: args.automatic_reset,
            timeout: Duration::from_secs(args.reset_timeout),
            pause: Duration::from_secs(args.recovery_delay),
        };
        Self {
            resets: Resets::beside(&journal(&dir), host.clone()),
            discovery_deadline: args.families.discovery_deadline(),
            locks_dir: locks_dir(&dir),
            families,
            sources,
            rules,
            host,
            ledger,
            events,
            rescan,
        }
    }

    /// After an error the device's record is as it was, or at a stage that can be resumed.
    pub(super) fn carry_out(&self, whole: &str, action: Action, facts: &Facts) -> Result<()> {
        let mut record = self.resets.read(whole)?;
        match action {
            Action::Resume => return self.finish(whole, record, self.lock(whole)?),
            Action::Begin(request) => {
                return match (self.begin(whole, record, request.as_ref(), facts), request) {
                    (Ok((record, lock)), _) => self.finish(whole, record, lock),
                    (Err(cause), None) => Err(cause),
                    (Err(cause), Some(request)) => {
                        self.carry_out(whole, Action::Refuse(request, format!("{cause:#}")), facts)
                    }
                };
            }
            Action::Forget if facts.request.is_none() => return Ok(self.resets.remove(whole)?),
            // Without its answer, a request that is still on the Node would be carried out again.
            Action::Forget => record = record.with_only_its_answer(),
            Action::Refuse(ResetRequest { id, .. }, message) => {
                record.answer =
                    Some(ResetAnswer { id, state: ResetState::Refused.into(), message });
            }
            Action::GiveUp => {
                (record.is_worn_out, record.evidence) = (true, facts.evidence.clone())
            }
            Action::CloseFault => (record.tries, record.members) = (0, Vec::new()),
        }
        self.resets.write(whole, &record)?;
        if record.is_worn_out {
            self.rescan.send_replace(());
        }
        Ok(())
    }

    /// Checks all that can be checked before a change, and stores the first stage.
    fn begin(
        &self,
        whole: &str,
        mut record: Record,
        request: Option<&ResetRequest>,
        facts: &Facts,
    ) -> Result<(Record, File)> {
        let (family, lock) = (self.family(whole)?, self.lock(whole)?);
        let names = facts::members(&self.sources.inventory.borrow(), family, whole);
        let member = |name: &String| match name == whole {
            true => self.member(family, name),
            false => self.member(family, name).context(format!("its reset would reach {name}")),
        };
        record.members = names.iter().map(member).collect::<Result<_>>()?;
        if !facts.serial.is_empty() {
            record.serial.clone_from(&facts.serial);
        }
        let cause = match request {
            Some(ResetRequest { id, by, reason }) => {
                let (id, state) = (id.clone(), ResetState::Underway.into());
                record.answer = Some(ResetAnswer { id, state, message: String::new() });
                // An admin who asks for a reset has looked at the device, and gives it a new start.
                (record.tries, record.faults, record.is_worn_out) = (0, Vec::new(), false);
                let by = if by.is_empty() { "an admin" } else { by };
                format!("as {by} asks{}{reason}", if reason.is_empty() { "" } else { ": " })
            }
            None => {
                let now = Timestamp::now().as_second();
                record.faults.retain(|time| is_recent(*time, now));
                record.faults.extend((record.tries == 0).then_some(now));
                (record.tries, record.evidence) = (record.tries + 1, facts.evidence.clone());
                format!("try {}, for {}", record.tries, facts.evidence)
            }
        };
        record.failure = None;
        let locked = self.ledger.lock()?;
        let mut held = locked.records().values().flat_map(|record| record.held());
        if let Some(held) = held.find(|held| names.iter().any(|name| name == physical_name(held))) {
            bail!(facts::about(physical_name(held), whole, "is held"));
        }
        if let Some(busy) = self.resets.first_in_reset(names.iter()) {
            bail!(facts::about(busy, whole, "is being reset already"));
        }
        self.advance(whole, &mut record, Stage::Closing)?;
        self.events.send(Event::normal("DeviceResetStarted", format!("{whole}: {cause}")));
        Ok((record, lock))
    }

    fn member(&self, family: &dyn Family, name: &str) -> Result<Member> {
        let forms = facts::known_forms(&self.sources.inventory.borrow(), name);
        let on_bus = || {
            let mut addresses = pci::functions(&self.host).into_iter().map(|found| found.address);
            addresses.find(|address| Device::on_pci(family.name(), *address).name == name)
        };
        let address = forms.iter().find_map(|form| form.address).or_else(on_bus);
        let is_spared = family.resetting().is_some_and(|resetting| resetting.spares_open_devices());
        let mut node_numbers = Vec::new();
        for form in forms.iter().filter(|form| !form.only_in_parts) {
            match closing::node_numbers(&self.host, family, form) {
                Ok(numbers) => node_numbers.extend(numbers),
                Err(_) if is_spared => {}
                Err(cause) => bail!("cannot tell whether a process has it open: {cause}"),
            }
        }
        let had_daemon = closing::check_closable(&self.host, family, &node_numbers)?;
        Ok(Member { name: name.into(), address, node_numbers, had_daemon })
    }

    /// Takes the record from its stage to the end.
    fn finish(&self, whole: &str, mut record: Record, mut lock: File) -> Result<()> {
        let family = self.family(whole)?;
        if matches!(record.stage, Stage::Closing | Stage::Resetting) {
            let outcome = if record.stage == Stage::Resetting {
                Err(anyhow!("the agent did not see it end"))
            } else if let Err(cause) = self.close(family, &record, &lock) {
                Err(cause)
            } else {
                self.advance(whole, &mut record, Stage::Resetting)?;
                self.reset(family, &record, &lock)
            };
            // A step that hangs still has the lock, and the stage must stay until it has ended.
            drop(lock);
            lock = self.lock(whole)?;
            record.failure = outcome.err().map(|cause| bounded::message(format!("{cause:#}")));
            self.advance(whole, &mut record, Stage::Ended)?;
            self.events.send(match &record.failure {
                None => Event::normal("DeviceReset", format!("{whole} has been reset")),
                Some(cause) => Event::warning("DeviceResetFailed", format!("{whole}: {cause}")),
            });
        }
        if record.stage == Stage::Ended {
            self.await_discovery(&record)?;
            self.advance(whole, &mut record, Stage::Reopening)?;
        }
        if record.stage == Stage::Reopening {
            self.await_discovery(&record)?;
            self.restore_daemon(family, &record);
            record.answer_with_outcome();
            self.advance(whole, &mut record, Stage::Idle)?;
        }
        drop(lock);
        Ok(())
    }

    fn close(&self, family: &dyn Family, record: &Record, lock: &File) -> Result<()> {
        self.await_discovery(record)?;
        let steps = Steps { host: &self.host, lock, limit: PATIENCE };
        for Member { address, node_numbers, had_daemon, .. } in &record.members {
            if let Some((detaching, address)) = family.detaching().zip(*address)
                && *had_daemon
            {
                steps.run(&detaching.detach_command(&self.host, address)?)?;
            }
            closing::await_closed(&self.host, node_numbers)?;
        }
        Ok(())
    }

    fn reset(&self, family: &dyn Family, record: &Record, lock: &File) -> Result<()> {
        let target =
            |member: &Member| ResetTarget { name: member.name.clone(), address: member.address };
        let targets = Vec::from_iter(record.members.iter().map(target));
        let steps = TimedSteps { host: &self.host, lock, end: Instant::now() + self.rules.timeout };
        let resetting = family.resetting().context("its family has no reset")?;
        Ok(resetting.reset(&self.host, &targets, &steps)?)
    }

    fn restore_daemon(&self, family: &dyn Family, record: &Record) {
        for member in record.members.iter().filter(|member| member.had_daemon) {
            if let Some((detaching, address)) = family.detaching().zip(member.address)
                && let Err(cause) = detaching.reattach(address)
            {
                let (device, daemon) = (&member.name, detaching.daemon());
                tracing::warn!(device, %cause, "cannot restore what {daemon} did");
            }
        }
    }

    /// Waits until a discovery has seen the record's stage. By then the faults are saved too.
    fn await_discovery(&self, record: &Record) -> Result<()> {
        let is_seen = |member: &Member| {
            let inventory = self.sources.inventory.borrow();
            inventory.is_discovered(&member.name)
                && inventory.reset_progress(&member.name) == record.progress()
        };
        self.rescan.send_replace(());
        // A discovery from before the stage may have to end first.
        let is_in_time =
            wait_until(self.discovery_deadline * 2, || record.members.iter().all(is_seen));
        ensure!(is_in_time, "its family is paused, or its discovery hangs");
        Ok(())
    }

    fn advance(&self, whole: &str, record: &mut Record, stage: Stage) -> Result<()> {
        (record.stage, record.since) = (stage, Timestamp::now().as_second());
        Ok(self.resets.write(whole, record)?)
    }

    fn family(&self, whole: &str) -> Result<&dyn Family> {
        Ok(self.families.of_device(whole).context("it is of no family")?.as_ref())
    }

    /// Takes the same lock as a change of partitions.
    fn lock(&self, whole: &str) -> Result<File> {
        std::fs::create_dir_all(&self.locks_dir)?;
        let lock = lock_file(&self.locks_dir.join(whole), LOCK_WAIT);
        lock.context("an earlier change to it has not ended")
    }
}

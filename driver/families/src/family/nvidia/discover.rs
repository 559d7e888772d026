//! One discovery: NVML's report on all GPUs, and an inspection of those that we split.

use std::collections::BTreeMap;
use std::thread;
use std::time::{Duration, Instant};

use polydra_model::{Context, Device, Discovery, Event, Family, Host, HostError, Problem, pci};
use serde_json::json;

use super::catalog::NAME;
use super::describe::{self, Described};
use super::mig_parted::Selection;
use super::nvml::NoReport;
use super::offer::inspect::{self, Unknown};
use super::offer::{Offer, sightings};
use super::{Nvidia, clearing, gpudirect, health, labels, mps, nvml, vendor, xid};

impl Nvidia {
    pub(super) fn ask_nvml(
        &self,
        host: &Host,
        context: &Context,
        functions: &[pci::Function],
    ) -> Result<Discovery, HostError> {
        let install = self.install(host).inspect_err(|_| self.release_driver())?;
        let bound = functions.iter().filter(|function| function.driver.as_deref() == Some(NAME));
        let mut gpus = Vec::from_iter(bound.map(|function| function.address));
        gpus.retain(|gpu| !context.lent.contains(gpu));
        let (library, lent) = (host.path(&install.nvml), context.lent.clone());
        let target = nvml::Target { library, gpus, lent };
        let (places, notify) = (self.places.clone(), context.notify.clone());
        // The journal is listed before NVML is asked. Otherwise our last instance could be in the
        // report, and be gone with its journal entry by the time we check whose it is.
        let journaled =
            context.journal.as_ref().map(|journal| journal.devices()).unwrap_or_default();
        let mut under_mps = mps::gpus_in(context.journal.as_ref());
        let started = Instant::now();
        let answer = self.nvml.report(&target, started, move |message| {
            let events = events(message, &places.lock());
            notify.iter().for_each(|notify| events.iter().cloned().for_each(notify.as_ref()));
        });
        host.record_answer("nvml", || match &answer {
            Ok(report) => json!({"library": install.nvml.to_string_lossy(), "report": report}),
            Err(NoReport::Starting(cause) | NoReport::Failed(cause)) => {
                json!({"library": install.nvml.to_string_lossy(), "failure": cause})
            }
        });
        let mut report = match answer {
            Ok(report) => report,
            Err(NoReport::Failed(cause)) => return Err(HostError::new(cause)),
            Err(NoReport::Starting(cause)) => {
                context.notify.iter().for_each(|notify| notify(Event::LookAgain));
                return Ok(Discovery { is_starting: true, ..Discovery::failed(cause) });
            }
        };
        let left = self.nvml.timeout.saturating_sub(started.elapsed()).max(Duration::from_secs(1));
        // A compute mode that we set for MPS, before or during the report, is no fault of the GPU.
        under_mps.extend(mps::gpus_in(context.journal.as_ref()));
        for gpu in &mut report.gpus {
            let name = gpu.address().map(|address| Device::on_pci(NAME, address).name);
            gpu.compute_mode.take_if(|_| name.is_some_and(|name| under_mps.contains(&name)));
        }
        let wholes = describe::wholes(host, &install, &report);
        *self.mps_obstacles.lock() = mps::obstacles(host, &install, &wholes);
        *self.if_shared.lock() = wholes
            .iter()
            .filter_map(|(whole, gpu)| Some((whole.name.clone(), health::if_shared(gpu)?)))
            .collect();
        let file = self.settings.get().mig_parted_config;
        let mut selection = Selection::new(file.as_ref(), host, context, functions, &wholes);
        let Described { mut found, places } =
            self.describe(host, context, wholes, &journaled, &mut selection, left);
        *self.left_to_manager.lock() = selection.finish(&mut found);
        sightings::follow(host, context, &mut found);
        clearing::examine(host, &mut found);
        found.problems.splice(..0, report.errors.iter().map(Problem::of_family));
        *self.places.lock() = places;
        let of_node = self.settings.get().gpudirect();
        let missing = gpudirect::problems(host, &install, &of_node);
        found.problems.extend(missing.into_iter().map(Problem::of_family));
        if context.is_left_to_vendor {
            let unsettled =
                gpudirect::unsettled(host, &install, &of_node, context.has_settled_rdma);
            *self.unsettled.lock() = unsettled;
        }
        found.has_services = !under_mps.is_empty();
        if report.has_memory_limits {
            // NVIDIA's config for MPS asks for the limit too. Only the agent listens for events.
            let is_agent = context.notify.is_some();
            let may_try = context.limits_memory || (is_agent && self.plugin_config().uses_mps);
            self.memory_trials.examine(&self.nvml, host, &mut found, may_try);
        }
        let strategy = self.settings.get().mig_strategy();
        let unlisted: Vec<_> =
            found.devices.extract_if(.., |device| device.only_in_parts).collect();
        vendor::list(&mut found, strategy);
        found.devices.extend(unlisted);
        found.devices.sort_by_key(|device| (device.address, device.parent.is_some()));
        // The labels must not follow a MIG mode that comes and goes with claims.
        for gpu in &mut report.gpus {
            let is_offered = |device: &Device| device.parent.is_none() && !device.only_in_parts;
            gpu.mig_enabled &= !found
                .devices
                .iter()
                .any(|device| device.address == gpu.address() && is_offered(device));
        }
        found.vendor_labels = labels::of(host, &report, &found.devices, strategy);
        found.serving_labels = &[labels::MIG_STRATEGY];
        // NVIDIA's default strategy has no label, and ours differs from it only on a GPU in MIG
        // mode.
        let is_chosen = self.settings.get().chosen_mig_strategy().is_some();
        if !is_chosen && found.devices.iter().all(|device| device.parent.is_none()) {
            found.vendor_labels.remove(labels::MIG_STRATEGY);
        }
        for function in functions.iter().filter(|function| !report.lists(function.address)) {
            let cause = if function.is_bound_to(&[NAME]) {
                "NVML does not list it"
            } else {
                "it is not bound to the nvidia driver"
            };
            found.withhold(&Device::on_pci(NAME, function.address), cause);
        }
        Ok(found)
    }

    fn describe(
        &self,
        host: &Host,
        context: &Context,
        wholes: Vec<(Device, &nvml::Gpu)>,
        journaled: &[String],
        selection: &mut Selection,
        within: Duration,
    ) -> Described {
        let is_needed = |whole: &Device| {
            journaled.contains(&whole.name)
                || selection.concerns(whole)
                || inspect::is_needed(context, whole)
        };
        // The GPUs are inspected in parallel, so that one that hangs leaves the others their time.
        let inspections: Vec<_> = thread::scope(|scope| {
            let start = |whole| {
                scope.spawn(move || inspect::inspect(&self.nvml, host, context, whole, within))
            };
            let threads: Vec<_> =
                wholes.iter().map(|(whole, _)| is_needed(whole).then(|| start(whole))).collect();
            threads.into_iter().map(|thread| thread?.join().ok()?).collect()
        });
        let mut all = Described::default();
        let mut on_demand = self.on_demand.lock();
        for ((whole, gpu), inspection) in wholes.into_iter().zip(inspections) {
            all.found
                .problems
                .extend(gpu.errors.iter().map(|error| Problem::of_device(&whole, error)));
            match inspection {
                None => {
                    on_demand.remove(&whole.name);
                    all.add_as_it_stands(whole, gpu);
                }
                Some(Ok(mut inspection)) => {
                    let (name, rule) = (whole.name.clone(), context.partitioning_of(&whole));
                    let is_given_up = inspection.give_up_lost_layout(context, &name);
                    let rule = rule.or_else(|| selection.rule(&name, &inspection));
                    let (held, fault_if_lost) = (&context.held, self.failures.fault(&name));
                    let offer = Offer { whole, gpu, inspection: &inspection, held, fault_if_lost };
                    if offer.add(&mut all, rule, on_demand.remove(&name)) {
                        on_demand.insert(name.clone());
                    }
                    selection.settle(&name, &inspection, &mut all.found);
                    if is_given_up {
                        all.found.layouts_due.entry(name).or_default();
                    }
                }
                Some(Err(Unknown { cause, is_changed: false })) => {
                    all.add_problem(&whole, format!("not partitioned: {cause}"));
                    all.add_as_it_stands(whole, gpu);
                }
                Some(Err(Unknown { cause, .. })) => {
                    all.found.withhold(&whole, cause);
                    all.add(Device { only_in_parts: true, ..whole }, gpu, None);
                }
            }
        }
        all
    }
}

/// An XID of an instance that is not known, or is made on demand, counts against its whole GPU.
fn events(message: nvml::Message, places: &BTreeMap<String, describe::Place>) -> Vec<Event> {
    let nvml::Message::Xid { bus_id, gpu_instance, number } = message else {
        return vec![Event::LookAgain];
    };
    let Ok(address) = bus_id.parse() else {
        return vec![Event::LookAgain];
    };
    let whole = Device::on_pci(NAME, address).name;
    let is_hit = |(name, place): &(&String, &describe::Place)| {
        polydra_model::physical_name(name) == whole
            && place.mig.is_some_and(|ids| Some(ids.gpu_instance) == gpu_instance)
    };
    let mut hit: Vec<_> = places.iter().filter(is_hit).map(|(name, _)| name.clone()).collect();
    if hit.is_empty() {
        hit.push(whole);
    }
    hit.into_iter().map(|device| Event::Signal { device, signal: xid::signal(number) }).collect()
}

//! Partitions that were made for a pod which may never reach the kubelet. The agent checks them
//! when the kubelet accepts it, so these tests register it only when they want that check.

use std::fs::File;
use std::time::{Duration, Instant};

use polydra_sim::nvidia::{self, Moment};
use polydra_test_support::Reply;

use super::scheduler::{Scheduler, await_undone, start};
use super::{MADE, WITH_CONDITIONS};
use crate::node::*;

/// MIG mode, the GPU instance and the compute instance, both to make a partition and to undo it.
const CHANGES: usize = 3;

fn reserve(scheduler: &Scheduler, uid: &str, device: &str) {
    scheduler.nominate(uid, device);
    scheduler.await_answer(uid, MADE);
    scheduler.stop_waiting(uid);
}

#[test]
fn a_partition_lasts_as_long_as_its_allocation_and_through_an_outage() {
    let (mut node, scheduler) = start(WITH_CONDITIONS);
    let [kept, unreadable, deleted, moved, freed] = [0, 1, 2, 3, 4].map(|at| part("1g.10gb", at));
    let claims = ["kept", "unreadable", "deleted", "moved", "freed"];
    let parts = [&kept, &unreadable, &deleted, &moved, &freed];
    claims.iter().zip(parts).for_each(|(uid, device)| reserve(&scheduler, uid, device));
    scheduler.deallocate("unreadable");
    node.claims.fail_reads("unreadable", true);
    scheduler.api.remove("resourceclaims", "default/deleted");
    scheduler.allocate("moved", &part("1g.10gb", 6));
    scheduler.deallocate("freed");

    node.register();
    let expected = [kept.clone(), unreadable.clone()].into();
    wait_for("three to be undone", || node.instances(), |left| *left == expected);
    assert_eq!(claims.map(|uid| node.record(uid).exists()), [true, true, false, false, false]);
    assert_eq!(node.spec("kept"), None);

    // A claim that needs the hardware does not wait for the next check.
    node.claims.fail_reads("unreadable", false);
    scheduler.deallocate("kept");
    node.hold(GPU);
    assert!(!node.modes().mig);
}

#[test]
fn a_check_that_a_prepare_overtakes_leaves_the_partition_alone() {
    const DELAY: Duration = Duration::from_secs(3);
    let ((mut node, scheduler), half) = (start(WITH_CONDITIONS), part("3g.40gb", 4));
    reserve(&scheduler, "claim", &half);
    // A new agent has no nominated pod, so its first read of the claim is that of the check.
    node.start(None);
    let (began, has_begun) = std::sync::mpsc::channel();
    let mut began = Some(began);
    scheduler.api.hook(move |request| {
        began.take_if(|_| request.name == "claim")?.send(Instant::now()).unwrap();
        Some(Reply::Delay(DELAY))
    });
    node.register();
    let began = has_begun.recv_timeout(Duration::from_secs(60)).unwrap();

    assert_eq!(node.prepare("claim"), Outcome::Done);
    // The pod is deleted by force, so the check hears that the claim has no devices.
    scheduler.deallocate("claim");
    std::thread::sleep((DELAY + Duration::from_secs(1)).saturating_sub(began.elapsed()));
    assert!(node.record("claim").exists());
    assert_eq!(node.instances(), [half].into());
}

#[test]
fn a_prepare_that_comes_while_a_reservation_is_being_undone_gets_its_partition() {
    let ((node, scheduler), half) = (start(WITH_CONDITIONS), part("3g.40gb", 4));
    reserve(&scheduler, "claim", &half);
    let lock = File::open(node.plugin_path("hardware-locks").join(GPU)).unwrap();
    lock.lock().unwrap();
    scheduler.deallocate("claim");
    node.register();
    wait_until("the reservation to go", || !node.record("claim").exists());

    scheduler.allocate("claim", &half);
    let prepare = node.begin_prepare("claim");
    wait_until("the prepare's record", || node.record("claim").exists());
    drop(lock);
    assert_eq!(node.finish(prepare), Outcome::Done);
    assert_eq!(node.instances(), [half].into());
}

/// `SEED` chooses the partition, whether the node reboots, and whether the pod still waits.
#[test]
fn a_crash_at_any_step_of_making_or_undoing_leaks_and_doubles_nothing() {
    let ((mut node, scheduler), mut random) = (start(WITH_CONDITIONS), seeded());
    let recover = |node: &mut SimulatedNode, reboots: bool| {
        wait_until("the agent to die", || node.is_killed());
        if reboots {
            nvidia::reboot(&node.tree).unwrap();
        }
    };
    for (nth, moment) in (1..=CHANGES).flat_map(|nth| [(nth, Moment::Before), (nth, Moment::After)])
    {
        let (profile, at) =
            random.choice([("4g.40gb", 0), ("2g.20gb", 2), ("1g.10gb", 6)]).unwrap();
        let (uid, device) = (format!("claim-{}", random.u32(..)), part(profile, at));
        println!("{moment:?} change {nth} of {device}");
        node.kill_at(moment, nth);
        scheduler.nominate(&uid, &device);
        recover(&mut node, random.bool());
        assert!(node.record(&uid).exists() && scheduler.entry(&uid).is_null());
        if random.bool() {
            scheduler.deallocate(&uid);
            node.start(None);
            node.register();
            await_undone(&node, &uid);
            scheduler.nominate(&uid, &device);
        } else {
            node.start(None);
        }
        scheduler.await_answer(&uid, MADE);
        assert_eq!(node.instances(), [device].into());

        node.stop();
        scheduler.deallocate(&uid);
        node.start(Some((moment, nth)));
        node.register();
        recover(&mut node, random.bool());
        node.start(None);
        await_undone(&node, &uid);
    }
}

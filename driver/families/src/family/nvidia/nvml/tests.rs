//! The client, with shell scripts for processes.

use std::process::Command;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::time::{Duration, Instant};

use super::*;
use crate::common::Shared;

const ANSWERS: &str = r#"while read -r _; do echo "$0" >&0; done"#;

struct Fixture {
    client: Client,
    start: Instant,
    /// The buses of the GPUs that the next process finds.
    findable: Shared<Vec<u8>>,
    /// Of each process, a channel that closes when it ends.
    lives: Shared<Vec<Receiver<()>>>,
    /// How many others were alive when each process started.
    company: Shared<Vec<usize>>,
    next_life: Shared<Option<Receiver<()>>>,
}

fn bus_id(bus: &u8) -> String {
    format!("0000:{bus:02x}:00.0")
}

fn alive(lives: &[Receiver<()>]) -> Vec<bool> {
    lives.iter().map(|life| life.try_recv() == Err(TryRecvError::Empty)).collect()
}

impl Fixture {
    fn finding(buses: &[u8]) -> Self {
        let findable = Shared::<Vec<u8>>::default();
        findable.lock().extend(buses);
        let (lives, company) = (Shared::<Vec<_>>::default(), Shared::<Vec<_>>::default());
        let next_life = Shared::<Option<_>>::default();
        let shared = (findable.clone(), lives.clone(), company.clone(), next_life.clone());
        let client = Client::launching(Duration::from_secs(60), move |_| {
            let (findable, lives, company, next_life) = &shared;
            company
                .lock()
                .push(alive(&lives.lock()).into_iter().filter(|is_alive| *is_alive).count());
            lives.lock().extend(next_life.lock().take());
            let gpu = |bus| Gpu { bus_id: bus_id(bus), ..Gpu::default() };
            let gpus = findable.lock().iter().map(gpu).collect();
            let answer = Message::Answer(Ok(Report { gpus, ..Report::default() }));
            let mut command = Command::new("sh");
            command.args(["-c", ANSWERS]).arg(serde_json::to_string(&answer).unwrap());
            command
        });
        Self { client, start: Instant::now(), findable, lives, company, next_life }
    }

    /// How many GPUs are reported at this second, on a host with these.
    fn at(&self, second: u64, buses: &[u8]) -> usize {
        let gpus = buses.iter().map(|bus| bus_id(bus).parse().unwrap()).collect();
        let (target, (tie, life)) =
            (Target { library: "nvml".into(), gpus, lent: [].into() }, mpsc::channel());
        *self.next_life.lock() = Some(life);
        let on_event = move |_| Sender::send(&tie, ()).unwrap();
        let now = self.start + Duration::from_secs(second);
        self.client.report(&target, now, on_event).unwrap().gpus.len()
    }

    #[track_caller]
    fn await_alive(&self, expected: &[bool]) {
        let deadline = Instant::now() + Duration::from_secs(20);
        while alive(&self.lives.lock()) != expected && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        assert_eq!(alive(&self.lives.lock()), expected);
    }

    /// Asks until a rescan that is due has happened, since it waits for killed processes.
    #[track_caller]
    fn rescan_at(&self, second: u64, buses: &[u8]) -> usize {
        let before = self.company.lock().len();
        let try_once = |_| {
            std::thread::sleep(Duration::from_millis(10));
            Some(self.at(second, buses)).filter(|_| self.company.lock().len() > before)
        };
        (0..500).find_map(try_once).unwrap()
    }
}

#[test]
fn a_missing_gpu_is_looked_for_ever_less_often_and_some_process_always_listens() {
    let (fixture, mut second) = (Fixture::finding(&[1]), 0);
    fixture.at(0, &[1, 2]);
    for (earlier, wait) in [60, 120, 240, 480, 960, 960].into_iter().enumerate() {
        second += wait;
        fixture.at(second - 1, &[1, 2]);
        assert_eq!(fixture.company.lock().len(), earlier + 1);
        assert_eq!(fixture.rescan_at(second, &[1, 2]), 1);
        fixture.await_alive(&[vec![false; earlier + 1], vec![true]].concat());
    }
    assert_eq!(*fixture.company.lock(), [0, 1, 1, 1, 1, 1, 1]);
    fixture.findable.lock().push(2);
    assert_eq!(fixture.rescan_at(second + 960, &[1, 2]), 2);
}

#[test]
fn a_new_process_that_has_lost_a_gpu_does_not_replace_the_old() {
    let fixture = Fixture::finding(&[1]);
    fixture.at(0, &[1, 2]);
    fixture.findable.lock().clear();
    assert_eq!(fixture.rescan_at(60, &[1, 2]), 1);
    fixture.await_alive(&[true, false]);
}

#[test]
fn a_gpu_that_leaves_the_bus_does_not_interrupt_the_others() {
    let fixture = Fixture::finding(&[1, 2]);
    fixture.at(0, &[1, 2]);
    fixture.findable.lock().pop();
    assert_eq!(fixture.at(1, &[1]), 1);
    assert_eq!(*fixture.company.lock(), [0, 1]);
    fixture.await_alive(&[false, true]);
    fixture.client.stop();
    fixture.await_alive(&[false, false]);
}

#[test]
fn a_slow_start_is_waited_for_over_many_discoveries_but_not_for_ever() {
    let dir = tempfile::tempdir().unwrap();
    let (awake, starts) = (dir.path().join("awake"), Shared::<u32>::default());
    let (gate, count) = (awake.clone(), starts.clone());
    let timeout = Duration::from_millis(300);
    let client = Client::launching(timeout, move |_| {
        *count.lock() += 1;
        let answer = serde_json::to_string(&Message::Answer(Ok(Report::default()))).unwrap();
        let script = format!(r#"until [ -e "$1" ]; do sleep 0.05; done; {ANSWERS}"#);
        let mut command = Command::new("sh");
        command.args(["-c", &script, &answer]).arg(&gate);
        command
    });
    let (target, start) =
        (Target { library: "nvml".into(), gpus: Vec::new(), lent: [].into() }, Instant::now());
    let after = |timeouts| client.report(&target, start + timeout * timeouts, drop);
    assert!(matches!(
        [after(0), after(8)],
        [Err(NoReport::Starting(_)), Err(NoReport::Starting(_))]
    ));
    assert!(matches!(after(9), Err(NoReport::Failed(cause)) if cause.contains("within 3 s")));
    assert_eq!(*starts.lock(), 1);

    assert!(matches!(after(20), Err(NoReport::Starting(_))));
    std::fs::write(awake, "").unwrap();
    assert!((0..50).any(|_| after(21).is_ok()));
    assert_eq!(*starts.lock(), 2);
}

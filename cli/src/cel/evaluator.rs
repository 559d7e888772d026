//! Evaluates selectors clause by clause, on a fixed list of devices.

use std::collections::HashMap;
use std::rc::Rc;

use polydra_kubernetes::objects::Scalar;

use super::device::Device;
use super::program::{Interpreter, Program};
use super::rewrite::Reads;
use super::split::{Part, split};
use super::verdict::Verdict;

/// How many of a device's values [`Clause::evidence`] names.
const MAX_EVIDENCE: usize = 4;

/// Evaluates each distinct clause once, however many selectors have it.
pub struct Evaluator<'a> {
    devices: Vec<Device<'a>>,
    interpreter: Interpreter,
    by_source: HashMap<String, Rc<Clause>>,
}

/// One operand of a selector's top-level `&&`, with its verdict on every device.
pub struct Clause {
    /// The clause as the user wrote it, on one line.
    pub text: String,
    reads: Reads,
    verdicts: Vec<Verdict>,
}

impl<'a> Evaluator<'a> {
    pub fn new(devices: Vec<Device<'a>>) -> Self {
        Self { devices, interpreter: Interpreter::new(), by_source: HashMap::new() }
    }

    /// The selector's clauses, in order.
    pub fn clauses(&mut self, selector: &str) -> Vec<Rc<Clause>> {
        let clause = |Part { text, source }| {
            let clause = self.by_source.entry(source).or_insert_with_key(|source| {
                let compiled = Program::compile(source);
                let verdicts = self.interpreter.verdicts(&compiled, &self.devices);
                let reads = compiled.ok().and_then(|program| program.reads);
                Rc::new(Clause { text, reads, verdicts })
            });
            clause.clone()
        };
        split(selector).into_iter().map(clause).collect()
    }
}

impl Clause {
    /// The verdict on the device at this index of the evaluator's list.
    pub fn verdict(&self, device: usize) -> &Verdict {
        self.verdicts.get(device).unwrap_or(&Verdict::No)
    }

    /// Names the device's values that the clause reads, such as `memoryGiB is 80`.
    pub fn evidence(&self, device: Device) -> String {
        let describe = |name: &String| {
            let capacity = || Some(device.capacity(name)?.to_string());
            let value = device.attribute(name).map(Scalar::to_string).or_else(capacity);
            let short = name.rsplit('/').next().unwrap_or_default();
            format!("{short} is {}", value.as_deref().unwrap_or("missing"))
        };
        let values = Vec::from_iter(self.reads.iter().flatten().take(MAX_EVIDENCE).map(describe));
        if values.is_empty() {
            format!("the driver is {}", device.driver)
        } else {
            values.join(" and ")
        }
    }
}

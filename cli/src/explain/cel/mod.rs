//! Selectors, clause by clause, on every device.
//!
//! A clause is compiled once, and evaluated once for each combination of the values that it reads.

mod rewrite;
mod split;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, Expr, LiteralValue};
use kube_cel::cel::parser::Parser;
use kube_cel::cel::{Context, ExecutionError, IdedExpr, Value};

use self::rewrite::{Reads, rewrite};
use super::amount::Amount;
use super::fleet::{Device, Fleet};
use crate::wire::attributes::Scalar;

/// In the order in which one outweighs the next in a conjunction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    /// The scheduler may well have an answer.
    Unknown(Rc<str>),
    /// The scheduler fails too.
    Error(Rc<str>),
    Yes,
}

pub struct Clause {
    pub text: String,
    reads: Reads,
    verdicts: Vec<Verdict>,
}

/// All that a clause can see of a device.
#[derive(PartialEq, Eq, Hash)]
struct View<'a> {
    driver: &'a str,
    is_shared: bool,
    attributes: Vec<(&'a str, &'a Scalar)>,
    capacity: Vec<(&'a str, Amount)>,
}

pub struct Judge<'a> {
    fleet: &'a Fleet,
    context: Context<'static>,
    known: HashMap<String, Rc<Clause>>,
}

impl Clause {
    pub fn on(&self, device: &Device) -> &Verdict {
        self.verdicts.get(device.id).unwrap_or(&Verdict::No)
    }

    /// The device's values of what it reads, such as `memoryGiB is 80`.
    pub fn evidence(&self, device: &Device) -> String {
        let of = |name: &String| {
            let capacity = || Some(device.capacity(name)?.to_string());
            let value = device.attribute(name).map(Scalar::to_string).or_else(capacity);
            let short = name.rsplit('/').next().unwrap_or_default();
            format!("{short} is {}", value.as_deref().unwrap_or("missing"))
        };
        match Vec::from_iter(self.reads.iter().flatten().take(4).map(of)).join(" and ") {
            none if none.is_empty() => format!("the driver is {}", device.driver),
            values => values,
        }
    }
}

impl<'a> Judge<'a> {
    pub fn new(fleet: &'a Fleet) -> Self {
        Self { fleet, context: Context::default().with_all(), known: HashMap::new() }
    }

    pub fn clauses(&mut self, selector: &str) -> Vec<Rc<Clause>> {
        let mut clauses = Vec::new();
        for part in split::split(selector) {
            let known = self.known.get(&part.source).cloned();
            let clause = known.unwrap_or_else(|| Rc::new(self.judge(part.text, &part.source)));
            self.known.insert(part.source, clause.clone());
            clauses.push(clause);
        }
        clauses
    }

    fn judge(&self, text: String, source: &str) -> Clause {
        let compiled = guarded(|| {
            let parsed = Parser::new().enable_optional_syntax(true).parse(source);
            let mut root = parsed.map_err(|_| "its syntax is not supported")?;
            rewrite(&mut root).map(|reads| (root, reads))
        });
        let (root, reads) = match compiled {
            Ok(compiled) => compiled,
            Err(why) => {
                let verdicts = vec![Verdict::Unknown(why.into()); self.fleet.devices.len()];
                return Clause { text, reads: None, verdicts };
            }
        };
        let mut seen = HashMap::new();
        let verdict = |device| {
            let entry = seen.entry(View::of(device, &reads));
            entry.or_insert_with_key(|view| self.evaluate(&root, view)).clone()
        };
        let verdicts = self.fleet.devices.iter().map(verdict).collect();
        Clause { text, reads, verdicts }
    }

    fn evaluate(&self, root: &IdedExpr, view: &View) -> Verdict {
        let verdict = guarded(|| {
            let mut scope = self.context.new_inner_scope();
            scope.add_variable_from_value("device", self.device(view)?);
            match scope.resolve(root) {
                Ok(Value::Bool(true)) => Ok(Verdict::Yes),
                Ok(Value::Bool(false)) => Ok(Verdict::No),
                Ok(_) => Ok(Verdict::Error("the result is not a boolean".into())),
                Err(ExecutionError::NoSuchKey(key)) => {
                    Ok(Verdict::Error(format!("no such key: {key}").into()))
                }
                Err(ExecutionError::UndeclaredReference(name)) => {
                    Err(format!("{name} is not supported"))
                }
                // Such as a missing overload, which may be missing only here.
                Err(other) => Err(other.to_string().to_lowercase()),
            }
        });
        verdict.unwrap_or_else(|why| Verdict::Unknown(why.into()))
    }

    fn device(&self, view: &View) -> Result<Value, String> {
        let attribute = |(name, value): &(&str, &Scalar)| match value {
            Scalar::Int(number) => Ok(Value::Int(*number)),
            Scalar::Bool(flag) => Ok(Value::Bool(*flag)),
            Scalar::Text(text) => Ok(text.as_str().into()),
            Scalar::Version(text) => self.construct("semver", text),
            Scalar::Other => Err(format!("the type of {name} is not supported")),
        };
        let attributes = view.attributes.iter().map(|own| Ok((own.0, attribute(own)?)));
        let capacity = (view.capacity.iter())
            .map(|(name, amount)| Ok((*name, self.construct("quantity", &amount.to_string())?)));
        let fields = HashMap::from([
            ("driver", view.driver.into()),
            ("allowMultipleAllocations", Value::Bool(view.is_shared)),
            ("attributes", by_domain(view.driver, attributes)?),
            ("capacity", by_domain(view.driver, capacity)?),
        ]);
        Ok(fields.into())
    }

    /// The library's types are private, so only its own functions make them.
    fn construct(&self, function: &str, text: &str) -> Result<Value, String> {
        let text = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(text.into())) };
        let call = CallExpr { func_name: function.into(), target: None, args: vec![text] };
        self.context.resolve(&IdedExpr { id: 0, expr: Expr::Call(call) }).map_err(|e| e.to_string())
    }
}

impl<'a> View<'a> {
    fn of(device: &'a Device, reads: &'a Reads) -> Self {
        let spec = &device.spec;
        let (attributes, capacity) = match reads {
            Some(names) => (
                names.iter().filter_map(|it| Some((&**it, device.attribute(it)?))).collect(),
                names.iter().filter_map(|it| Some((&**it, device.capacity(it)?))).collect(),
            ),
            None => (
                spec.attributes.as_written().collect(),
                spec.capacity.iter().map(|(name, own)| (&**name, own.value)).collect(),
            ),
        };
        let is_shared = spec.allow_multiple_allocations;
        Self { driver: &device.driver, is_shared, attributes, capacity }
    }
}

fn by_domain<'a>(
    driver: &'a str,
    values: impl Iterator<Item = Result<(&'a str, Value), String>>,
) -> Result<Value, String> {
    let mut domains = HashMap::<_, HashMap<_, _>>::new();
    for entry in values {
        let (name, value) = entry?;
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().insert(name, value);
    }
    Ok(domains.into())
}

/// The library panics on some expressions, such as one with a huge quantity.
fn guarded<T>(work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err("the CEL library failed".into()))
}

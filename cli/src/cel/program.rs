//! Compiles one clause and runs it, through the CEL library.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use kube_cel::KubeCelExt;
use kube_cel::cel::common::ast::{CallExpr, Expr, LiteralValue};
use kube_cel::cel::parser::Parser;
use kube_cel::cel::{Context, ExecutionError, IdedExpr, Value};
use polydra_kubernetes::objects::Scalar;

use super::device::{Device, View};
use super::rewrite::{Reads, rewrite};
use super::verdict::{Unsupported, Verdict};

/// A compiled clause.
pub struct Program {
    root: IdedExpr,
    pub reads: Reads,
}

impl Program {
    pub fn compile(source: &str) -> Result<Self, Unsupported> {
        catching_panics(|| {
            let parsed = Parser::new().enable_optional_syntax(true).parse(source);
            let mut root = parsed.map_err(|_| Unsupported::Syntax)?;
            let reads = rewrite(&mut root)?;
            Ok(Self { root, reads })
        })
    }
}

/// Runs programs, with the functions that Kubernetes adds to CEL.
pub struct Interpreter {
    context: Context<'static>,
}

impl Interpreter {
    pub fn new() -> Self {
        Self { context: Context::default().with_all() }
    }

    /// The verdict on each device. That of a clause which did not compile is unknown on all.
    pub fn verdicts(
        &self,
        compiled: &Result<Program, Unsupported>,
        devices: &[Device],
    ) -> Vec<Verdict> {
        let program = match compiled {
            Ok(program) => program,
            Err(reason) => return vec![reason.into(); devices.len()],
        };
        let mut by_view = HashMap::new();
        let verdicts = devices.iter().map(|device| {
            let verdict = by_view.entry(device.view(&program.reads)).or_insert_with_key(|view| {
                let verdict = catching_panics(|| self.evaluate(program, view));
                verdict.unwrap_or_else(|reason| Verdict::from(&reason))
            });
            verdict.clone()
        });
        verdicts.collect()
    }

    fn evaluate(&self, program: &Program, view: &View) -> Result<Verdict, Unsupported> {
        let mut scope = self.context.new_inner_scope();
        scope.add_variable_from_value("device", self.device_variable(view)?);
        match scope.resolve(&program.root) {
            Ok(Value::Bool(true)) => Ok(Verdict::Yes),
            Ok(Value::Bool(false)) => Ok(Verdict::No),
            Ok(_) => Ok(Verdict::Error("the result is not a boolean".into())),
            Err(ExecutionError::NoSuchKey(key)) => {
                Ok(Verdict::Error(format!("no such key: {key}").into()))
            }
            Err(ExecutionError::UndeclaredReference(name)) => {
                Err(Unsupported::Function(name.to_string()))
            }
            Err(other) => Err(Unsupported::Library(other.to_string().to_lowercase())),
        }
    }

    fn device_variable(&self, view: &View) -> Result<Value, Unsupported> {
        let attributes = view.attributes.iter().map(|&(name, scalar)| {
            let value = match scalar {
                Scalar::Int(number) => Value::Int(*number),
                Scalar::Bool(flag) => Value::Bool(*flag),
                Scalar::Text(text) => text.as_str().into(),
                Scalar::Version(text) => self.construct("semver", text)?,
                Scalar::Other => return Err(Unsupported::AttributeType(name.into())),
            };
            Ok((name, value))
        });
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

    /// Calls `semver` or `quantity`. The library's types for these are private, so only its own
    /// functions can make them.
    fn construct(&self, function: &str, text: &str) -> Result<Value, Unsupported> {
        let text = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(text.into())) };
        let call = CallExpr { func_name: function.into(), target: None, args: vec![text] };
        let value = self.context.resolve(&IdedExpr { id: 0, expr: Expr::Call(call) });
        value.map_err(|error| Unsupported::Library(error.to_string()))
    }
}

/// Nests the values in one map for each domain. A name without a domain is in the driver's.
fn by_domain<'a>(
    driver: &'a str,
    values: impl Iterator<Item = Result<(&'a str, Value), Unsupported>>,
) -> Result<Value, Unsupported> {
    let mut domains = HashMap::<_, HashMap<_, _>>::new();
    for entry in values {
        let (name, value) = entry?;
        let (domain, name) = name.split_once('/').unwrap_or((driver, name));
        domains.entry(domain).or_default().insert(name, value);
    }
    Ok(domains.into())
}

/// The library panics on some expressions, such as one with a huge quantity.
fn catching_panics<T>(work: impl FnOnce() -> Result<T, Unsupported>) -> Result<T, Unsupported> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or(Err(Unsupported::Panicked))
}

//! Turns a selector into one that the `cel` crate evaluates as the scheduler would.
//!
//! The crate has no `cel.bind`, so bindings are expanded in place, and it has no default for a
//! domain that a device lacks. Its `a.b` is false where `a` is no map, and its `a.?b` fails where
//! `b` is missing, so both become the index forms `a["b"]` and `a[?"b"]`, which it gets right.

use std::collections::BTreeSet;
use std::mem::take;

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::operators::{IN, INDEX, OPT_INDEX, OPT_SELECT};
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, MapExpr};

use super::verdict::Unsupported;

/// The most nodes that expanding bindings may add. Each binding that uses another can double the
/// size of an expression.
const MAX_NODES: usize = 100_000;

/// The `DOMAIN/NAME` of each attribute and capacity that an expression reads. It is `None` if the
/// expression could read any of them.
pub type Reads = Option<BTreeSet<String>>;

/// Rewrites the expression in place, and returns what it reads of a device.
pub fn rewrite(root: &mut IdedExpr) -> Result<Reads, Unsupported> {
    let mut rewriter = Rewriter { bound: vec!["device".into()], looped: Vec::new(), nodes: 0 };
    rewriter.simplify(root)?;
    if let Some(name) = rewriter.looped.iter().find(|name| rewriter.bound.contains(name)) {
        return Err(Unsupported::Shadowed(name.clone()));
    }
    let mut reads = Some(BTreeSet::new());
    find_reads(root, &mut reads);
    default_domains(root);
    Ok(reads)
}

struct Rewriter {
    /// The names that `cel.bind` has bound, and `device`.
    bound: Vec<String>,
    /// The variables of macros such as `all`, which could capture a bound name.
    looped: Vec<String>,
    /// How many nodes the expansion of bindings has added.
    nodes: usize,
}

impl Rewriter {
    fn simplify(&mut self, node: &mut IdedExpr) -> Result<(), Unsupported> {
        children(node).into_iter().try_for_each(|child| self.simplify(child))?;
        node.expr = match take(&mut node.expr) {
            Expr::Struct(_) | Expr::Unspecified => return Err(Unsupported::BuildsObject),
            Expr::Select(select) => {
                let field = node_of(Expr::Literal(LiteralValue::String(select.field.into())));
                match select.test {
                    true => call_of(IN, None, vec![field, *select.operand]),
                    false => call_of(INDEX, None, vec![*select.operand, field]),
                }
            }
            Expr::Call(mut call) => match (&*call.func_name, &mut call.args[..]) {
                (OPT_SELECT, _) => call_of(OPT_INDEX, None, call.args),
                ("dyn", [value]) => take(&mut value.expr),
                ("bind", [IdedExpr { expr: Expr::Ident(name), .. }, value, body]) => {
                    let cost = size(value);
                    self.substitute(body, name, value, cost)?;
                    self.bound.push(take(name));
                    take(&mut body.expr)
                }
                _ => Expr::Call(call),
            },
            Expr::Comprehension(comprehension) => {
                self.looped.push(comprehension.iter_var.clone());
                Expr::Comprehension(comprehension)
            }
            other => other,
        };
        Ok(())
    }

    /// Replaces each use of `name` with `value`, whose size is `cost`.
    fn substitute(
        &mut self,
        node: &mut IdedExpr,
        name: &str,
        value: &IdedExpr,
        cost: usize,
    ) -> Result<(), Unsupported> {
        if matches!(&node.expr, Expr::Ident(identifier) if identifier == name) {
            self.nodes += cost;
            node.clone_from(value);
            return if self.nodes > MAX_NODES { Err(Unsupported::TooLarge) } else { Ok(()) };
        }
        children(node).into_iter().try_for_each(|child| self.substitute(child, name, value, cost))
    }
}

fn find_reads(node: &mut IdedExpr, reads: &mut Reads) {
    let read = |node| {
        let (domain, name) = lookup(node)?;
        let (table, domain) = index(domain)?;
        is_table(table).then_some(format!("{}/{name}", literal(domain)?))
    };
    if let Some(name) = read(node) {
        reads.as_mut().map(|names| names.insert(name));
    } else if is_device(node) || is_table(node) {
        *reads = None;
    } else if !lookup(node).is_some_and(|(owner, _)| is_device(owner)) {
        children(node).into_iter().for_each(|child| find_reads(child, reads));
    }
}

/// Makes `device.attributes[DOMAIN]` an empty map for a domain that the device does not have.
fn default_domains(node: &mut IdedExpr) {
    children(node).into_iter().for_each(default_domains);
    if let Expr::Call(call) = &mut node.expr
        && call.func_name == INDEX
        && call.args.first().is_some_and(is_table)
    {
        let found = node_of(call_of(OPT_INDEX, None, take(&mut call.args)));
        node.expr = call_of("orValue", Some(found), vec![node_of(Expr::Map(MapExpr::default()))]);
    }
}

/// The map and the key of `map[key]`.
fn index(node: &IdedExpr) -> Option<(&IdedExpr, &IdedExpr)> {
    let Expr::Call(call) = &node.expr else { return None };
    match (&*call.func_name, &call.args[..]) {
        (INDEX, [map, key]) => Some((map, key)),
        _ => None,
    }
}

/// The map and the key of anything that asks for one fixed key.
fn lookup(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    let Expr::Call(call) = &node.expr else { return None };
    match (&*call.func_name, &call.args[..]) {
        (INDEX | OPT_INDEX, [map, key]) | (IN, [key, map]) => Some((map, literal(key)?)),
        _ => None,
    }
}

fn literal(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn is_device(node: &IdedExpr) -> bool {
    matches!(&node.expr, Expr::Ident(name) if name == "device")
}

/// Whether the node is `device.attributes` or `device.capacity`.
fn is_table(node: &IdedExpr) -> bool {
    lookup(node)
        .is_some_and(|(owner, key)| is_device(owner) && matches!(key, "attributes" | "capacity"))
}

fn node_of(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call_of(name: &str, target: Option<IdedExpr>, args: Vec<IdedExpr>) -> Expr {
    Expr::Call(CallExpr { func_name: name.into(), target: target.map(Box::new), args })
}

fn size(node: &mut IdedExpr) -> usize {
    1 + children(node).into_iter().map(size).sum::<usize>()
}

fn children(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).collect(),
        Expr::Select(select) => vec![&mut select.operand],
        Expr::List(list) => list.elements.iter_mut().collect(),
        Expr::Map(map) => (map.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(pair) => vec![&mut pair.key, &mut pair.value],
                EntryExpr::StructField(field) => vec![&mut field.value],
            })
            .collect(),
        Expr::Comprehension(comprehension) => vec![
            &mut comprehension.iter_range,
            &mut comprehension.accu_init,
            &mut comprehension.loop_cond,
            &mut comprehension.loop_step,
            &mut comprehension.result,
        ],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}

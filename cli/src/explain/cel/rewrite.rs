//! Turns a selector into one that the `cel` crate evaluates as the scheduler would.
//!
//! The crate has no `cel.bind` and no default for an unknown domain. Its `a.b` is false where `a` is
//! no map, and its `a.?b` fails where `b` is missing; its `a["b"]` and `a[?"b"]` are right.

use std::collections::BTreeSet;
use std::mem::take;

use kube_cel::cel::IdedExpr;
use kube_cel::cel::common::ast::operators::{IN, INDEX, OPT_INDEX, OPT_SELECT};
use kube_cel::cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, MapExpr};

/// Bindings that use each other can double an expression's size each.
const MAX_NODES: usize = 100_000;

/// The `DOMAIN/NAME` of each attribute and capacity that it reads, or `None` if that could be any.
pub type Reads = Option<BTreeSet<String>>;

pub fn rewrite(root: &mut IdedExpr) -> Result<Reads, String> {
    let mut rewriter = Rewriter { bound: vec!["device".into()], looped: Vec::new(), nodes: 0 };
    rewriter.simplify(root)?;
    if let Some(name) = rewriter.looped.iter().find(|name| rewriter.bound.contains(name)) {
        return Err(format!("{name} has two meanings"));
    }
    let mut reads = Some(BTreeSet::new());
    find_reads(root, &mut reads);
    default_domains(root);
    Ok(reads)
}

struct Rewriter {
    bound: Vec<String>,
    /// The variables of macros such as `all`, which could capture a bound name.
    looped: Vec<String>,
    nodes: usize,
}

impl Rewriter {
    fn simplify(&mut self, node: &mut IdedExpr) -> Result<(), String> {
        children(node).into_iter().try_for_each(|child| self.simplify(child))?;
        node.expr = match take(&mut node.expr) {
            Expr::Struct(_) | Expr::Unspecified => return Err("it builds an object".into()),
            Expr::Select(select) => {
                let field = bare(Expr::Literal(LiteralValue::String(select.field.into())));
                match select.test {
                    true => call(IN, None, vec![field, *select.operand]),
                    false => call(INDEX, None, vec![*select.operand, field]),
                }
            }
            Expr::Call(mut own) => match (&*own.func_name, &mut own.args[..]) {
                (OPT_SELECT, _) => call(OPT_INDEX, None, own.args),
                ("dyn", [value]) => take(&mut value.expr),
                ("bind", [IdedExpr { expr: Expr::Ident(name), .. }, value, body]) => {
                    let cost = size(value);
                    self.substitute(body, name, value, cost)?;
                    self.bound.push(take(name));
                    take(&mut body.expr)
                }
                _ => Expr::Call(own),
            },
            Expr::Comprehension(own) => {
                self.looped.push(own.iter_var.clone());
                Expr::Comprehension(own)
            }
            other => other,
        };
        Ok(())
    }

    fn substitute(
        &mut self,
        node: &mut IdedExpr,
        name: &str,
        value: &IdedExpr,
        cost: usize,
    ) -> Result<(), String> {
        if matches!(&node.expr, Expr::Ident(own) if own == name) {
            self.nodes += cost;
            node.clone_from(value);
            return if self.nodes > MAX_NODES { Err("it is too large".into()) } else { Ok(()) };
        }
        children(node).into_iter().try_for_each(|own| self.substitute(own, name, value, cost))
    }
}

fn find_reads(node: &mut IdedExpr, reads: &mut Reads) {
    let read = |node| {
        let (domain, name) = lookup(node)?;
        let (table, domain) = index(domain)?;
        is_table(table).then_some(format!("{}/{name}", literal(domain)?))
    };
    if let Some(name) = read(node) {
        reads.as_mut().map(|all| all.insert(name));
    } else if is_device(node) || is_table(node) {
        *reads = None;
    } else if !lookup(node).is_some_and(|(owner, _)| is_device(owner)) {
        children(node).into_iter().for_each(|child| find_reads(child, reads));
    }
}

/// `device.attributes[DOMAIN]` is an empty map for a domain that the device does not have.
fn default_domains(node: &mut IdedExpr) {
    children(node).into_iter().for_each(default_domains);
    if let Expr::Call(own) = &mut node.expr
        && own.func_name == INDEX
        && own.args.first().is_some_and(is_table)
    {
        let found = bare(call(OPT_INDEX, None, take(&mut own.args)));
        node.expr = call("orValue", Some(found), vec![bare(Expr::Map(MapExpr::default()))]);
    }
}

fn index(node: &IdedExpr) -> Option<(&IdedExpr, &IdedExpr)> {
    let Expr::Call(own) = &node.expr else { return None };
    match (&*own.func_name, &own.args[..]) {
        (INDEX, [map, key]) => Some((map, key)),
        _ => None,
    }
}

/// The map and the key of anything that asks for one fixed key.
fn lookup(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    let Expr::Call(own) = &node.expr else { return None };
    match (&*own.func_name, &own.args[..]) {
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

fn is_table(node: &IdedExpr) -> bool {
    lookup(node)
        .is_some_and(|(own, key)| is_device(own) && matches!(key, "attributes" | "capacity"))
}

fn bare(expr: Expr) -> IdedExpr {
    IdedExpr { id: 0, expr }
}

fn call(name: &str, target: Option<IdedExpr>, args: Vec<IdedExpr>) -> Expr {
    Expr::Call(CallExpr { func_name: name.into(), target: target.map(Box::new), args })
}

fn size(node: &mut IdedExpr) -> usize {
    1 + children(node).into_iter().map(size).sum::<usize>()
}

fn children(node: &mut IdedExpr) -> Vec<&mut IdedExpr> {
    match &mut node.expr {
        Expr::Call(own) => own.target.as_deref_mut().into_iter().chain(&mut own.args).collect(),
        Expr::Select(own) => vec![&mut own.operand],
        Expr::List(own) => own.elements.iter_mut().collect(),
        Expr::Map(own) => (own.entries.iter_mut())
            .flat_map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(own) => vec![&mut own.key, &mut own.value],
                EntryExpr::StructField(own) => vec![&mut own.value],
            })
            .collect(),
        Expr::Comprehension(own) => vec![
            &mut own.iter_range,
            &mut own.accu_init,
            &mut own.loop_cond,
            &mut own.loop_step,
            &mut own.result,
        ],
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => Vec::new(),
    }
}

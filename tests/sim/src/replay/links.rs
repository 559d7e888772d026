//! Keeps a capture's symlinks inside its tree.
//!
//! Each target becomes some `..` that stay below the root, and then plain names. A link lies in a
//! real directory, so such a target leads only to entries of the tree, or to links like itself.

use anyhow::{Result, ensure};

use super::format::{Entry, Files};
use crate::tree::STATE;

/// Both are ample for a real driver, and keep a maze of links from taking long.
const DEEPEST_ROOT: usize = 8;
const MOST_STEPS: usize = 128;
const MOST_TARGET_BYTES: usize = 1024;

/// The target to give the link at `path`.
pub fn confine(path: &str, target: &str, files: &Files) -> Result<String> {
    ensure!(
        target.len() <= MOST_TARGET_BYTES,
        "its target is longer than {MOST_TARGET_BYTES} bytes"
    );
    let mut dir = names(path);
    dir.pop();
    let start = if target.starts_with('/') { root_of(&dir, target, files) } else { dir.clone() };
    let goal = step(start, target);
    ensure!(!goal.contains(&STATE), "it leads into the simulator's own directory");
    // The goal's own name stays, since that is all that discovery takes from some links.
    let shared = dir.iter().zip(&goal).take_while(|(from, to)| from == to).count();
    let shared = shared.min(goal.len().saturating_sub(1));
    let up = std::iter::repeat_n("..", dir.len() - shared);
    let way: Vec<_> = up.chain(goal.into_iter().skip(shared)).collect();
    Ok(if way.is_empty() { ".".into() } else { way.join("/") })
}

fn names(path: &str) -> Vec<&str> {
    path.split('/').filter(|name| !matches!(*name, "" | ".")).collect()
}

fn step<'a>(mut from: Vec<&'a str>, path: &'a str) -> Vec<&'a str> {
    for name in names(path) {
        if name == ".." {
            from.pop();
        } else {
            from.push(name);
        }
    }
    from
}

/// An absolute link in a driver container's tree starts at that tree's root. That is the nearest
/// directory above the link in which the target exists.
fn root_of<'a>(dir: &[&'a str], target: &str, files: &Files) -> Vec<&'a str> {
    let mut roots = (1..=dir.len().min(DEEPEST_ROOT)).rev().filter_map(|depth| dir.get(..depth));
    let has_target = |root: &&[&str]| exists(root, target, files);
    roots.find(has_target).unwrap_or_default().to_vec()
}

fn exists(root: &[&str], target: &str, files: &Files) -> bool {
    let mut rest = names(target);
    rest.reverse();
    let mut reached = root.to_vec();
    for _ in 0..MOST_STEPS {
        let Some(name) = rest.pop() else { return true };
        if name == ".." {
            reached.truncate(root.len().max(reached.len().saturating_sub(1)));
            continue;
        }
        reached.push(name);
        match files.get(&format!("/{}", reached.join("/"))) {
            Some(Entry::Link { target }) => {
                reached.truncate(if target.starts_with('/') {
                    root.len()
                } else {
                    reached.len() - 1
                });
                rest.extend(names(target).into_iter().rev());
            }
            None => return false,
            Some(_) => {}
        }
    }
    false
}

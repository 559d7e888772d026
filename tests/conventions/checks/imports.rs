//! Works out which modules of a crate use which others, from their source.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use quote::ToTokens;
use syn::{Item, UseTree, Visibility};

use crate::sources::paths_in;

/// The segments of a path in Rust code. A crate's root module has none.
pub type ModulePath = Vec<String>;

/// One file's use of another.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: ModulePath,
    pub to: ModulePath,
}

#[derive(Default)]
struct Module {
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, ModulePath>,
    /// The paths that the module's code depends on. Passing an item on with `pub use` is not one.
    paths: Vec<ModulePath>,
    /// The child modules that only tests compile.
    test_children: Vec<String>,
}

fn module_of(file: &Path) -> ModulePath {
    let file = file.with_extension("");
    let mut path: ModulePath = file.iter().map(|part| part.to_str().unwrap().into()).collect();
    if path == ["main"] || path == ["lib"] || path.last().is_some_and(|name| name == "mod") {
        path.pop();
    }
    path
}

/// Each name that a `use` brings in, with its whole path. A glob's name is `*`.
fn flatten(tree: &UseTree, prefix: &[String]) -> Vec<(String, ModulePath)> {
    let path_to = |name: &syn::Ident| match name.to_string() {
        name if name == "self" && !prefix.is_empty() => prefix.to_vec(),
        name => [prefix, &[name]].concat(),
    };
    match tree {
        UseTree::Path(step) => flatten(&step.tree, &path_to(&step.ident)),
        UseTree::Group(group) => {
            group.items.iter().flat_map(|tree| flatten(tree, prefix)).collect()
        }
        UseTree::Name(leaf) => {
            let path = path_to(&leaf.ident);
            vec![(path.last().unwrap().clone(), path)]
        }
        UseTree::Rename(leaf) => vec![(leaf.rename.to_string(), path_to(&leaf.ident))],
        UseTree::Glob(_) => vec![("*".into(), prefix.to_vec())],
    }
}

fn parse(text: &str) -> Module {
    let mut module = Module::default();
    for item in syn::parse_file(text).unwrap().items {
        let code = item.to_token_stream();
        let is_for_tests = code.to_string().contains("# [cfg (test)]");
        match item {
            Item::Mod(child) if is_for_tests => module.test_children.push(child.ident.to_string()),
            Item::Use(_) if is_for_tests => {}
            Item::Use(import) => {
                let names = flatten(&import.tree, &[]);
                if matches!(import.vis, Visibility::Inherited) {
                    module.paths.extend(names.iter().map(|(_, path)| path.clone()));
                }
                module.aliases.extend(names);
            }
            _ => {
                // A lone lower-case name is a variable, even where a module has the same name.
                let is_item =
                    |path: &ModulePath| path.len() > 1 || path[0].starts_with(char::is_uppercase);
                module.paths.extend(paths_in(code).into_iter().filter(is_item));
            }
        }
    }
    module
}

struct Crate(BTreeMap<ModulePath, Module>);

impl Crate {
    /// The module that defines what `path` names, or `None` if that is in another crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<ModulePath> {
        let mut current = from.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&current[..], std::slice::from_ref(segment)].concat();
            let alias = self.0.get(&current)?.aliases.get(segment);
            match (segment.as_str(), alias) {
                ("crate", _) => current.clear(),
                ("super", _) => drop(current.pop()),
                ("self", _) => {}
                _ if self.0.contains_key(&child) => current = child,
                (_, Some(target)) if target[0] == *segment => return None,
                (_, Some(target)) => {
                    return self.resolve(&current, &[target, &path[index + 1..]].concat());
                }
                _ => return (index > 0).then_some(current),
            }
        }
        // Naming a folder's module uses nothing yet; the paths that start with its name do.
        let is_folder =
            self.0.keys().any(|path| path.len() > current.len() && path.starts_with(&current));
        (!is_folder).then_some(current)
    }
}

/// The imports among the files of one crate's `src` folder, without those of its tests.
pub fn imports(files: &[(PathBuf, String)]) -> BTreeSet<Import> {
    let mut modules: BTreeMap<_, _> =
        files.iter().map(|(file, text)| (module_of(file), parse(text))).collect();
    let mut test_modules = Vec::new();
    for (parent, module) in &modules {
        let path_of = |child: &String| [&parent[..], std::slice::from_ref(child)].concat();
        test_modules.extend(module.test_children.iter().map(path_of));
    }
    modules.retain(|path, _| !test_modules.iter().any(|test| path.starts_with(test)));
    let modules = Crate(modules);

    let mut imports = BTreeSet::new();
    for (from, module) in &modules.0 {
        let targets = module.paths.iter().filter_map(|path| modules.resolve(from, path));
        imports.extend(targets.filter(|to| to != from).map(|to| Import { from: from.clone(), to }));
    }
    imports
}

/// The imports that are part of a cycle. A folder counts as one module to its neighbours, so two
/// folders form a cycle even if different files of theirs import each other.
pub fn in_cycles(imports: &BTreeSet<Import>) -> Vec<&Import> {
    let between_neighbours = |Import { from, to }: &Import| {
        let depth = from.iter().zip(to).take_while(|(left, right)| left == right).count();
        // A parent's own file is a neighbour of its children, under the empty name.
        let neighbour = |path: &ModulePath| {
            [&path[..depth], &[path.get(depth).cloned().unwrap_or_default()]].concat()
        };
        (neighbour(from), neighbour(to))
    };
    let edges: BTreeSet<_> = imports.iter().map(between_neighbours).collect();
    let leads_back = |import: &&Import| {
        let (start, next) = between_neighbours(import);
        let (mut seen, mut queue) = (BTreeSet::new(), vec![&next]);
        while let Some(module) = queue.pop() {
            if seen.insert(module) {
                queue.extend(edges.iter().filter(|(from, _)| from == module).map(|(_, to)| to));
            }
        }
        seen.contains(&start)
    };
    imports.iter().filter(leads_back).collect()
}

#[test]
fn a_cycle_is_found_however_it_is_written() {
    let cycle_size = |a: &str, b: &str, root: &str| {
        let files = [("lib.rs", root), ("a/mod.rs", "pub use x::X;"), ("a/x.rs", a), ("b.rs", b)];
        in_cycles(&imports(&files.map(|(file, text)| (file.into(), text.into())))).len()
    };
    let uses_b = "use crate::b::B;";
    assert_eq!(cycle_size(uses_b, "", ""), 0);
    assert_eq!(cycle_size(uses_b, "use crate::a::{X as Y};", ""), 2);
    assert_eq!(cycle_size(uses_b, "fn f() { println!(\"{}\", super::a::X) }", ""), 2);
    assert_eq!(cycle_size(uses_b, "use crate::a; fn f(_: a::X) {}", ""), 2);
    assert_eq!(cycle_size(uses_b, "use crate::X;", "pub use a::X;"), 2);
    assert_eq!(cycle_size(uses_b, "use crate::Root;", "struct Root(a::X);"), 3);
    assert_eq!(cycle_size(uses_b, "#[cfg(test)] mod tests { use crate::a::X; }", ""), 0);
}

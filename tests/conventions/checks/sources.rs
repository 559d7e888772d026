//! Finds the repository's Rust files.

use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").canonicalize().unwrap()
}

/// The path, relative to `folder`, and the text of each Rust file at any depth below it.
pub fn rust_files(folder: &str) -> Vec<(PathBuf, String)> {
    let root = repository().join(folder);
    let pattern = format!("{}/**/*.rs", glob::Pattern::escape(root.to_str().unwrap()));
    let read = |path: PathBuf| {
        (path.strip_prefix(&root).unwrap().to_owned(), std::fs::read_to_string(&path).unwrap())
    };
    let files: Vec<_> = glob::glob(&pattern).unwrap().map(|path| read(path.unwrap())).collect();
    assert!(!files.is_empty(), "{folder} has no Rust files");
    files
}

/// Every path in the code, such as `["a", "B"]` for `a::B`, including those in macro calls. A plain
/// identifier is a path of one segment.
pub fn paths_in(code: TokenStream) -> Vec<Vec<String>> {
    let mut paths: Vec<Vec<String>> = Vec::new();
    // The punctuation since the last identifier, or `None` if something else came between.
    let mut separator: Option<String> = None;
    for token in code {
        match token {
            TokenTree::Ident(name) => {
                match (separator.as_deref(), paths.last_mut()) {
                    (Some("::"), Some(path)) => path.push(name.to_string()),
                    _ => paths.push(vec![name.to_string()]),
                }
                separator = Some(String::new());
            }
            TokenTree::Punct(mark) => separator.iter_mut().for_each(|s| s.push(mark.as_char())),
            TokenTree::Group(group) => {
                paths.extend(paths_in(group.stream()));
                separator = None;
            }
            TokenTree::Literal(_) => separator = None,
        }
    }
    paths
}

//! Shell patterns over the host's files.

use std::path::{Path, PathBuf};

use glob::Pattern;
use polydra_model::Host;
use polydra_model::host::entry_names;

/// The existing paths that match, sorted. The host's root is no part of the pattern.
pub fn expand(host: &Host, pattern: &Path) -> Vec<PathBuf> {
    let parts = pattern.iter().filter_map(|part| part.to_str()).filter(|part| *part != "/");
    parts.fold(vec![PathBuf::from("/")], |dirs, part| {
        let wildcard = Pattern::new(part).ok().filter(|_| Pattern::escape(part) != part);
        let matches_in = |dir: &PathBuf| {
            let real = host.path(host.resolve(dir).ok()?);
            let mut names = match &wildcard {
                Some(_) => entry_names(&real),
                None => vec![real.join(part).symlink_metadata().ok().map(|_| part.to_owned())?],
            };
            names.retain(|name| wildcard.as_ref().is_none_or(|wildcard| wildcard.matches(name)));
            Some(names.iter().map(|name| dir.join(name)).collect::<Vec<_>>())
        };
        dirs.iter().filter_map(matches_in).flatten().collect()
    })
}

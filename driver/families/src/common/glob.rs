//! Shell patterns over the host's files.

use std::path::{Path, PathBuf};

use glob::Pattern;
use polydra_model::host::entry_names;
use polydra_model::{Host, HostError};

/// The limit on the matches of any one part of a pattern. Links that form a cycle would otherwise
/// multiply them without end.
const MOST_MATCHES: usize = 4096;

/// The existing paths that match, sorted. The host's root is no part of the pattern.
pub fn expand(host: &Host, pattern: &Path) -> Result<Vec<PathBuf>, HostError> {
    let mut parts = pattern.iter().filter_map(|part| part.to_str()).filter(|part| *part != "/");
    parts.try_fold(vec![PathBuf::from("/")], |dirs, part| {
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
        let paths =
            Vec::from_iter(dirs.iter().filter_map(matches_in).flatten().take(MOST_MATCHES + 1));
        if paths.len() > MOST_MATCHES {
            let pattern = pattern.display();
            return Err(HostError::new(format!(
                "{pattern} matches more than {MOST_MATCHES} paths"
            )));
        }
        Ok(paths)
    })
}

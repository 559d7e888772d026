//! `polydra convert`: rewrites manifests that ask for vendors' extended resources, or their DRA
//! drivers, to ask Polydra instead. Comments and layout are kept, and the result is always UTF-8.
//!
//! ```text
//! object ─┬► pod ─► template, or a request for a class
//!         ├► vendor_claim
//!         └► manifest::leftovers
//! ```
//!
//! An object is converted whole or not at all, and one that cannot be does not stop the others.

mod object;
mod pod;
mod template;
mod vendor_claim;

use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use polydra_kubernetes::ApiVersion;
use polydra_kubernetes::names::label;

use crate::files::{self, STANDARD_STREAM};
use crate::flags;
use crate::terminal::{tell, warn};
use crate::yaml::{self, Source};
use object::Converter;

/// How a claim behaves differently from an extended resource. These hold for every converted pod,
/// so each is printed only once.
const DIFFERENCES: [&str; 3] = [
    "preemption: the scheduler does not evict a pod to free a device for a claim, whatever their \
     priorities",
    "quota: a quota on an extended resource does not count claims; set one on \
     CLASS.deviceclass.resource.k8s.io/devices",
    "scale from zero: an autoscaler adds a node for a claim only if it supports DRA and knows the \
     devices of that node group",
];

#[derive(clap::Args)]
pub struct Args {
    /// Manifests in YAML or JSON; - is standard input
    #[arg(value_name = "FILE", default_value = STANDARD_STREAM)]
    files: Vec<PathBuf>,

    /// Rewrite the files, and print nothing but warnings and errors
    #[arg(short, long, env = "POLYDRA_IN_PLACE")]
    in_place: bool,

    /// Ask for devices of this AcceleratorClass, and have the controller place each job
    #[arg(long, env = "POLYDRA_CLASS", value_parser = label)]
    class: Option<String>,

    /// The version of resource.k8s.io to write
    #[arg(long, env = "POLYDRA_API_VERSION", value_name = "VERSION", default_value = "v1")]
    #[arg(value_parser = flags::api_version())]
    api_version: ApiVersion,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        !args.in_place || args.files.iter().all(|path| path != STANDARD_STREAM),
        "--in-place needs files, not standard input"
    );
    let (mut texts, mut has_errors, mut has_changes) = (Vec::new(), false, false);
    for path in &args.files {
        let name = files::name(path);
        let result = files::read_text(path).and_then(|original| {
            let source = Source::new(&original)?;
            let mut converter = Converter::new(&source, args.api_version, args.class.as_deref());
            let converted = source.edit(|document, notes| converter.convert(document, notes));
            converted.report(&name, "error: not converted");
            has_errors |= converted.has_errors();
            if args.in_place && converted.text != original {
                replace(path, &converted.text).context("cannot write it")?;
            }
            has_changes |= converted.text != original;
            texts.push(converted.text);
            Ok(())
        });
        if let Err(error) = result {
            tell(&format!("{name}: error: {error:#}"));
            has_errors = true;
        }
    }
    if has_changes {
        DIFFERENCES.into_iter().for_each(warn);
    }
    let printed = if args.in_place { Ok(()) } else { files::print(&yaml::join(&texts)) };
    // A failure comes first, because a reader that has gone away counts as success.
    ensure!(!has_errors, "not everything was converted");
    printed
}

/// Replaces a file in one step, so that a reader sees either the old text or the new. If `path` is
/// a symbolic link, the link stays and its target is replaced.
fn replace(path: &Path, text: &str) -> Result<()> {
    let path = fs::canonicalize(path)?;
    let old = fs::metadata(&path)?;
    ensure!(old.is_file(), "it is not a regular file");
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(text.as_bytes())?;
    // Only root can give a file to another user. Anyone else becomes its owner, as with an editor.
    let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
    new.as_file().set_permissions(old.permissions())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    Ok(())
}

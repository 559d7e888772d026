//! `polydra convert`: manifests that name vendors' extended resources become manifests with claims.
//!
//! ```text
//! bytes ─► encoding ─► stream ─► yaml (tree) ─► object ─► pod ─► template
//!                        ▲                                  │
//!                        └────────── yaml (edits) ◄─────────┘
//! ```

mod encoding;
mod file;
mod note;
mod object;
mod pod;
mod stream;
mod template;
mod yaml;

use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use encoding::Encoding;
pub use template::{ApiVersion, label};

const STDIN: &str = "-";

/// True of every converted pod, so each is said once.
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
    #[arg(value_name = "FILE", default_value = STDIN)]
    files: Vec<PathBuf>,

    /// Rewrite the files, and print nothing but warnings and errors
    #[arg(short, long, env = "POLYDRA_IN_PLACE")]
    in_place: bool,

    /// The version of resource.k8s.io to write
    #[arg(long, env = "POLYDRA_API_VERSION", value_name = "VERSION", default_value = "v1")]
    api_version: ApiVersion,
}

pub fn run(args: &Args) -> Result<()> {
    ensure!(
        !args.in_place || args.files.iter().all(|path| path != STDIN),
        "--in-place needs files, not standard input"
    );
    let (mut texts, mut encodings, mut errors, mut changed) = (Vec::new(), Vec::new(), 0, false);
    for path in &args.files {
        let name = if path == STDIN { "<stdin>".into() } else { path.display().to_string() };
        let converted = read(path).and_then(|(encoding, text)| {
            let outcome = file::convert(&text, args.api_version);
            for file::Remark { line, is_error, text } in &outcome.remarks {
                let level = if *is_error { "error: not converted" } else { "warning" };
                tell(&format!("{name}:{line}: {level}: {text}"));
                errors += usize::from(*is_error);
            }
            if args.in_place && outcome.text != text {
                replace(path, &encoding.encode(&outcome.text)).context("cannot write it")?;
            }
            changed |= outcome.text != text;
            texts.push(outcome.text);
            encodings.push(encoding);
            Ok(())
        });
        if let Err(error) = converted {
            tell(&format!("{name}: error: {error:#}"));
            errors += 1;
        }
    }
    if changed {
        DIFFERENCES.iter().for_each(|text| tell(&format!("warning: {text}")));
    }
    let written = match encodings.first().filter(|_| !args.in_place) {
        Some(encoding) => {
            let mut stdout = io::stdout();
            stdout.write_all(&encoding.encode(&stream::join(&texts))).and_then(|()| stdout.flush())
        }
        None => Ok(()),
    };
    ensure!(errors == 0, "not everything was converted");
    Ok(written?)
}

/// Unlike `eprintln!`, it survives a reader that has gone.
pub fn tell(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn read(path: &Path) -> Result<(Encoding, String)> {
    let mut bytes = Vec::new();
    if path == STDIN {
        io::stdin().read_to_end(&mut bytes)?;
    } else {
        bytes = fs::read(path)?;
    }
    Encoding::decode(&bytes)
}

/// A reader sees the old file or the new one. A link stays a link.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let path = fs::canonicalize(path)?;
    let old = fs::metadata(&path)?;
    ensure!(old.is_file(), "it is not a regular file");
    let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    new.write_all(bytes)?;
    // Only root can give a file away; anyone else gets what an editor would leave.
    let _ = fchown(new.as_file(), Some(old.uid()), Some(old.gid()));
    new.as_file().set_permissions(old.permissions())?;
    new.as_file().sync_all()?;
    new.persist(&path)?;
    Ok(())
}

//! Decides from a runtime's version and settings whether it will act on our CDI specs. With CDI
//! off, containerd starts a container without its devices and says nothing.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Deserialize;

/// This is the first release to read the CDI 0.7.0 specs that group-owned device nodes need.
pub const OLDEST_CONTAINERD: &str = "1.7.16";

/// Why the runtime would ignore our CDI specs. Each message says how to fix it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CdiUnusable {
    #[error(
        "containerd {version} cannot read our CDI specs; upgrade it to {OLDEST_CONTAINERD} or later"
    )]
    OldContainerd { version: String },
    #[error(
        "CDI is turned off in containerd, so pods would start without their devices; set \
         enable_cdi = true {0}"
    )]
    TurnedOff(ConfigPlace),
    #[error(
        "{} reads CDI specs from {reads:?}, not {ours:?}; set --cdi-dir to one of those, or add it \
         to cdi_spec_dirs {place}",
        place.runtime()
    )]
    OtherDirectories { reads: Vec<PathBuf>, ours: PathBuf, place: ConfigPlace },
}

/// Where an administrator changes a runtime's CDI settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigPlace {
    Containerd { table: &'static str },
    CriO,
}

impl ConfigPlace {
    fn runtime(self) -> &'static str {
        match self {
            Self::Containerd { .. } => "containerd",
            Self::CriO => "CRI-O",
        }
    }
}

impl fmt::Display for ConfigPlace {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Containerd { table } => {
                write!(formatter, "under [plugins.\"{table}\"] in containerd's config.toml")?;
            }
            Self::CriO => write!(formatter, "under [crio.runtime] in crio.conf")?,
        }
        write!(formatter, " and restart {}", self.runtime())
    }
}

/// The `config` in a runtime's verbose status.
#[derive(Debug, Deserialize)]
pub struct Settings {
    #[serde(rename = "enableCDI")]
    enable_cdi: Option<bool>,
    #[serde(rename = "cdiSpecDirs")]
    spec_dirs: Option<Vec<PathBuf>>,
    /// Older releases of CRI-O do not report their settings.
    crio: Option<CriOSettings>,
}

#[derive(Debug, Deserialize)]
struct CriOSettings {
    #[serde(rename = "CDISpecDirs")]
    spec_dirs: Option<Vec<PathBuf>>,
}

impl Settings {
    /// Fails only on evidence, so a setting that the runtime does not report passes.
    pub fn check(self, major_version: u64, cdi_dir: &Path) -> Result<(), CdiUnusable> {
        // CRI-O always has CDI on.
        if let Some(crio) = self.crio {
            return check_spec_dirs(crio.spec_dirs, cdi_dir, ConfigPlace::CriO);
        }
        let table = match major_version {
            ..2 => "io.containerd.grpc.v1.cri",
            _ => "io.containerd.cri.v1.runtime",
        };
        let place = ConfigPlace::Containerd { table };
        if self.enable_cdi == Some(false) {
            return Err(CdiUnusable::TurnedOff(place));
        }
        check_spec_dirs(self.spec_dirs, cdi_dir, place)
    }
}

fn check_spec_dirs(
    spec_dirs: Option<Vec<PathBuf>>,
    cdi_dir: &Path,
    place: ConfigPlace,
) -> Result<(), CdiUnusable> {
    // /var/run is a link to /run.
    let normalize = |dir: &Path| {
        dir.strip_prefix("/var/run")
            .map_or_else(|_| dir.to_owned(), |rest| Path::new("/run").join(rest))
    };
    let reads = spec_dirs.unwrap_or_default();
    if reads.is_empty() || reads.iter().any(|dir| normalize(dir) == normalize(cdi_dir)) {
        return Ok(());
    }
    Err(CdiUnusable::OtherDirectories { reads, ours: cdi_dir.into(), place })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(config: &str, major_version: u64) -> Result<(), CdiUnusable> {
        let settings: Settings = serde_json::from_str(config).unwrap();
        settings.check(major_version, Path::new("/var/run/cdi"))
    }

    #[test]
    fn fails_only_on_evidence_and_gives_the_fix() {
        let working = r#"{"enableCDI": true, "cdiSpecDirs": ["/etc/cdi", "/run/cdi/"]}"#;
        assert_eq!(check(working, 1), Ok(()));
        assert_eq!(check(r#"{"enableCDI": null}"#, 2), Ok(()));
        let off = r#"{"enableCDI": false}"#;
        for (config, major_version, fix) in [
            (off, 1, "enable_cdi = true under [plugins.\"io.containerd.grpc.v1.cri\"]"),
            (off, 2, "io.containerd.cri.v1.runtime"),
            (r#"{"cdiSpecDirs": ["/etc/cdi"]}"#, 2, "set --cdi-dir"),
        ] {
            let message = check(config, major_version).unwrap_err().to_string();
            assert!(message.contains(fix), "{message}");
        }
    }
}

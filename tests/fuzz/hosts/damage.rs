//! Damage to a simulated host, and its undoing.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use polydra_fuzz::{Rng, mutate, pick};
use polydra_model::host::entry_names;
use tempfile::TempDir;

pub struct SimulatedHost {
    pub profile: &'static str,
    pub root: PathBuf,
    /// The host's paths. Those that differ only in numbers make one group, or its many counters
    /// would crowd out its rare files.
    paths: Vec<Vec<PathBuf>>,
    dir: TempDir,
}

/// A change to one path, which is undone when this is dropped.
pub struct Damage {
    path: PathBuf,
    aside: PathBuf,
    what: String,
}

impl SimulatedHost {
    pub fn new(profile: &'static str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().join("host");
        polydra_sim::build(profile, &root).unwrap();
        let (mut groups, mut left) = (BTreeMap::<_, Vec<_>>::new(), vec![PathBuf::new()]);
        while let Some(parent) = left.pop() {
            for name in
                entry_names(&root.join(&parent)).iter().filter(|name| !name.starts_with('.'))
            {
                let path = parent.join(name);
                if root.join(&path).symlink_metadata().unwrap().is_dir() {
                    left.push(path.clone());
                }
                groups
                    .entry(name.replace(|character: char| character.is_ascii_digit(), ""))
                    .or_default()
                    .push(path);
            }
        }
        Self { profile, root, paths: groups.into_values().collect(), dir }
    }

    pub fn any_path(&self, rng: &mut Rng) -> &Path {
        let group = pick(rng, &self.paths);
        pick(rng, group).as_path()
    }

    /// Leaves a file as a broken device or driver would: gone, unreadable, cut short or nonsense.
    pub fn break_file(&self, rng: &mut Rng, path: &Path) -> Damage {
        let mut damage = self.remove(path);
        let content = match (rng.u8(..10), damage.content()) {
            (0, _) => return damage,
            (1, _) => {
                fs::create_dir(&damage.path).unwrap();
                return damage.called("is an empty directory");
            }
            (2, _) => {
                symlink(path.file_name().unwrap(), &damage.path).unwrap();
                return damage.called("is a loop");
            }
            (3, _) | (_, None) => Vec::new(),
            (4, Some(old)) => old[..rng.usize(..=old.len())].to_vec(),
            (5, Some(_)) => mutate::noise(rng, 64),
            (6, Some(old)) => [old.trim_ascii_end(), &[b'f'; 5000]].concat(),
            (_, Some(old)) => mutate::one_number(rng, &old),
        };
        damage.write(&content);
        damage
    }

    /// Breaks a file, or changes it in a way that can make one device pass for another.
    pub fn corrupt(&self, rng: &mut Rng, path: &Path) -> Damage {
        if rng.u8(..3) == 0 {
            return self.break_file(rng, path);
        }
        let mut damage = self.remove(path);
        match damage.content().filter(|_| rng.u8(..4) > 0) {
            Some(old) => damage.write(&mutate::bytes(rng, &old)),
            None => {
                let name = mutate::one_number(rng, path.file_name().unwrap().as_encoded_bytes());
                let renamed = damage.path.with_file_name(String::from_utf8(name).unwrap());
                if renamed.symlink_metadata().is_err() {
                    fs::rename(&damage.aside, &renamed).unwrap();
                    (damage.what, damage.aside) = (format!("is now {renamed:?}"), renamed);
                }
            }
        }
        damage
    }

    pub fn remove(&self, path: &Path) -> Damage {
        let names = (0..).map(|index| self.dir.path().join(format!("aside{index}")));
        let aside = names.into_iter().find(|aside| aside.symlink_metadata().is_err()).unwrap();
        let path = self.root.join(path);
        fs::rename(&path, &aside).unwrap();
        Damage { path, aside, what: "is gone".into() }
    }
}

impl Damage {
    /// What the file held. It is `None` for all but plain files, and for the library that discovery
    /// runs.
    fn content(&self) -> Option<Vec<u8>> {
        let is_code = self.path.to_string_lossy().contains("libnvidia-ml");
        let is_plain = self.aside.symlink_metadata().unwrap().is_file();
        (is_plain && !is_code).then(|| fs::read(&self.aside).unwrap())
    }

    pub fn write(&mut self, content: &[u8]) {
        fs::write(&self.path, content).unwrap();
        self.what = format!("holds \"{}\"", content[..content.len().min(1200)].escape_ascii());
    }

    fn called(mut self, what: &str) -> Self {
        self.what = what.into();
        self
    }
}

impl Drop for Damage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{} {}", self.path.display(), self.what);
        }
        if self.aside != self.path {
            drop(fs::remove_file(&self.path).or_else(|_| fs::remove_dir(&self.path)));
            fs::rename(&self.aside, &self.path).unwrap();
        }
    }
}

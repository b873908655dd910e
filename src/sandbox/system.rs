//! The parts of the system that every command may read.
//!
//! Landlock can only grant, so a folder with something to hide is granted entry by entry.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::sync::Mutex;

const ROOTS: [&str; 14] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    // Often a link into /run.
    "/etc/resolv.conf",
    "/nix/store",
    "/proc",
    "/sys/devices/system/cpu",
    "/sys/fs/cgroup",
    "/dev/random",
    "/dev/urandom",
];
/// Where a machine keeps its own secrets. A command that runs as root owns them even with no
/// capabilities, so whatever is not readable by everyone there is hidden.
const SETTINGS: [&str; 2] = ["/etc", "/usr/local/etc"];
const RESCAN_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Grants {
    pub readable: Vec<PathBuf>,
    /// Their names can be listed, though not all their files can be read.
    pub listable: Vec<PathBuf>,
}

pub struct SystemPaths {
    private: Vec<PathBuf>,
    scanned: Mutex<Option<(Instant, Grants)>>,
}

impl SystemPaths {
    pub fn new(private: Vec<PathBuf>) -> Self {
        Self { private, scanned: Mutex::default() }
    }

    pub async fn current(&self) -> Result<Grants> {
        let mut scanned = self.scanned.lock().await;
        if let Some((_, grants)) = scanned.as_ref().filter(|(at, _)| at.elapsed() < RESCAN_AFTER) {
            return Ok(grants.clone());
        }
        let private = self.private.clone();
        let grants = tokio::task::spawn_blocking(move || scan(&ROOTS, &SETTINGS, private)).await?;
        Ok(scanned.insert((Instant::now(), grants)).1.clone())
    }
}

fn scan(roots: &[&str], settings: &[&str], mut private: Vec<PathBuf>) -> Grants {
    private.retain(|path| path.exists());
    let mut hidden = private.clone();
    settings.iter().for_each(|dir| find_restricted(dir.as_ref(), &mut hidden));

    let mut grants = Grants::default();
    for root in roots.iter().flat_map(fs::canonicalize).collect::<BTreeSet<_>>() {
        if !private.iter().any(|path| path.is_dir() && path.starts_with(&root)) {
            grants.listable.push(root.clone());
        }
        grant_around(root, &hidden, &mut grants.readable);
    }
    grants
}

/// Links are passed over here and below: Landlock judges them by where they lead.
fn entries(dir: &Path) -> impl Iterator<Item = fs::DirEntry> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
}

fn find_restricted(dir: &Path, found: &mut Vec<PathBuf>) {
    for entry in entries(dir) {
        match entry.metadata() {
            Ok(metadata) if metadata.mode() & libc::S_IROTH == 0 => found.push(entry.path()),
            Ok(metadata) if metadata.is_dir() => find_restricted(&entry.path(), found),
            _ => {}
        }
    }
}

fn grant_around(path: PathBuf, hidden: &[PathBuf], readable: &mut Vec<PathBuf>) {
    if hidden.contains(&path) || path.to_str().is_none() {
        return;
    }
    if hidden.iter().any(|hidden| hidden.starts_with(&path)) {
        entries(&path).for_each(|entry| grant_around(entry.path(), hidden, readable));
    } else {
        readable.push(path);
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn grants_go_around_our_data_and_the_machines_secrets() {
        let temp = tempfile::tempdir().unwrap();
        let at = |path: &str| temp.path().canonicalize().unwrap().join(path);
        let files = [
            "etc/hosts",
            "etc/shadow",
            "etc/ssl/cert",
            "etc/bot/config.toml",
            "usr/bin/ls",
            "usr/data/db",
        ];
        for file in files {
            fs::create_dir_all(at(file).parent().unwrap()).unwrap();
            fs::write(at(file), "").unwrap();
        }
        for path in ["etc/hosts", "etc/ssl", "etc/ssl/cert", "etc/bot", "etc/bot/config.toml"] {
            fs::set_permissions(at(path), PermissionsExt::from_mode(0o755)).unwrap();
        }
        fs::set_permissions(at("etc/shadow"), PermissionsExt::from_mode(0o640)).unwrap();
        symlink(at("usr/data"), at("etc/link")).unwrap();

        let [etc, usr] = ["etc", "usr"].map(|root| at(root).display().to_string());
        let mut grants =
            scan(&[&etc, &usr], &[&etc], vec![at("etc/bot/config.toml"), at("usr/data")]);
        grants.readable.sort();
        assert_eq!(grants.readable, ["etc/hosts", "etc/ssl", "usr/bin"].map(at));
        assert_eq!(grants.listable, [at("etc")]);
    }
}

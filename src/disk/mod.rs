//! File work through directory handles, for folders in which a command can write. The kernel
//! refuses any link or `..` that leads out of a handle, so no check can go stale. All of it blocks.

mod ignores;
mod retention;

use std::{
    io::{self, Read, Write},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use cap_std::{
    ambient_authority,
    fs::{Dir, DirEntry, File, OpenOptions, OpenOptionsExt, Permissions},
};

pub use self::{ignores::Ignores, retention::Retention};
use crate::ids;

/// For a path of our own choosing.
pub fn open_dir(path: &Path) -> io::Result<Dir> {
    Dir::open_ambient_dir(path, ambient_authority())
}

pub fn make_dir(path: &Path) -> io::Result<Dir> {
    std::fs::create_dir_all(path).and_then(|()| open_dir(path))
}

/// Those that can be read.
pub fn entries(dir: &Dir, folder: impl AsRef<Path>) -> impl Iterator<Item = DirEntry> {
    dir.read_dir(folder).into_iter().flatten().flatten()
}

/// The files, links and empty folders at or under `path`, with their sizes.
pub fn leaves(dir: &Dir, path: &Path) -> Vec<(PathBuf, u64)> {
    let (mut leaves, mut waiting) = (Vec::new(), vec![path.to_owned()]);
    while let Some(path) = waiting.pop() {
        match dir.symlink_metadata(&path) {
            Ok(metadata) if metadata.is_dir() => {
                let others = waiting.len();
                waiting.extend(entries(dir, &path).map(|entry| path.join(entry.file_name())));
                leaves.extend((waiting.len() == others).then_some((path, 0)));
            }
            Ok(metadata) => leaves.push((path, metadata.len())),
            Err(_) => {}
        }
    }
    leaves
}

/// Refuses pipes and devices, on which a read could wait for ever.
pub fn open_regular(dir: &Dir, path: &Path) -> io::Result<File> {
    let file = dir.open_with(path, OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK))?;
    match file.metadata()?.file_type() {
        kind if kind.is_file() => Ok(file),
        kind if kind.is_dir() => Err(io::Error::other("it is a folder; list it with glob")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

/// At most the first `limit` bytes.
pub fn read_start(dir: &Dir, path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(dir, path)?.take(limit as u64).read_to_end(&mut bytes).and(Ok(bytes))
}

/// Writes beside the file and renames, so that a crash or a full disk leaves the old content.
pub fn replace(dir: &Dir, path: &Path, content: &[u8], mode: Option<Permissions>) -> Result<()> {
    make_parent(dir, path)?;
    let draft = path.with_file_name(format!(".parlor-{}", ids::random_code(12)?));
    let mut file = dir.open_with(&draft, OpenOptions::new().write(true).create_new(true))?;
    let finish = || {
        mode.map(|mode| file.set_permissions(mode)).transpose()?;
        file.write_all(content)?;
        dir.rename(&draft, dir, path)
    };
    Ok(finish().inspect_err(|_| drop(dir.remove_file(&draft)))?)
}

/// Moves a file or a link, to another disk too, and replaces nothing.
pub fn relocate(from: &Dir, old: &Path, to: &Dir, new: &Path) -> Result<()> {
    ensure!(to.symlink_metadata(new).is_err(), "it exists");
    make_parent(to, new)?;
    match from.rename(old, to, new) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {}
        moved => return Ok(moved?),
    }
    if let Ok(target) = from.read_link_contents(old) {
        to.symlink_contents(target, new)?;
    } else {
        let mut source = open_regular(from, old)?;
        let mut copy = to.open_with(new, OpenOptions::new().write(true).create_new(true))?;
        let mode = source.metadata()?.permissions();
        let copied = io::copy(&mut source, &mut copy).and_then(|_| copy.set_permissions(mode));
        copied.inspect_err(|_| drop(to.remove_file(new)))?;
    }
    Ok(from.remove_file(old)?)
}

pub fn make_parent(dir: &Dir, path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    parent.map_or(Ok(()), |parent| dir.create_dir_all(parent))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_and_a_link_move_to_another_disk() {
        let temps = [tempfile::tempdir(), tempfile::tempdir_in("/dev/shm")].map(Result::unwrap);
        let [from, to] = temps.each_ref().map(|temp| open_dir(temp.path()).unwrap());
        from.write("file", "text").unwrap();
        from.symlink_contents("/nowhere", "link").unwrap();
        for name in ["file", "link"].map(Path::new) {
            relocate(&from, name, &to, &Path::new("a").join(name)).unwrap();
        }
        assert_eq!(to.read("a/file").unwrap(), b"text");
        assert_eq!(to.read_link_contents("a/link").unwrap(), Path::new("/nowhere"));
        assert_eq!(entries(&from, ".").count(), 0);
    }
}

//! One skill's files, in memory.

use std::{
    collections::BTreeMap,
    fs,
    io::{Cursor, Write},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use ring::{
    digest::{SHA256, digest},
    signature::{ED25519, UnparsedPublicKey},
};
use zip::{ZipWriter, write::SimpleFileOptions};

use crate::Key;

pub(crate) const MAIN_FILE: &str = "SKILL.md";
/// Holds the signer and the signature, in hexadecimal, on a line each.
pub(crate) const SIGNATURE_FILE: &str = ".signature";

pub struct Pack {
    /// The name of the folder that it was found in. It is blank for the top of an archive.
    pub folder: String,
    pub(crate) files: BTreeMap<PathBuf, File>,
}

#[derive(Clone)]
pub(crate) struct File {
    pub bytes: Vec<u8>,
    pub is_executable: bool,
}

impl File {
    fn mode(&self) -> u32 {
        if self.is_executable { 0o755 } else { 0o644 }
    }
}

impl Pack {
    pub fn main_text(&self) -> String {
        let bytes = self.files.get(Path::new(MAIN_FILE)).map_or(&[][..], |file| &file.bytes);
        String::from_utf8_lossy(bytes).into_owned()
    }

    /// Any signature goes, as it would no longer hold.
    pub fn set_main_text(&mut self, text: String) {
        self.files.remove(Path::new(SIGNATURE_FILE));
        self.put(MAIN_FILE, text);
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys()
    }

    /// Of every file's path and content, other than the signature's.
    pub fn digest(&self) -> String {
        let signed = self.files.iter().filter(|(path, _)| *path != Path::new(SIGNATURE_FILE));
        let lines = signed.map(|(path, file)| {
            format!("{} {}\n", sha256(path.as_os_str().as_bytes()), sha256(&file.bytes))
        });
        sha256(lines.collect::<String>().as_bytes())
    }

    pub fn sign(&mut self, key: &Key) -> Result<()> {
        let signature = hex::encode(key.pair()?.sign(self.digest().as_bytes()));
        self.put(SIGNATURE_FILE, format!("{}\n{signature}\n", key.signer()?));
        Ok(())
    }

    /// `None` if it is not signed, and an error if the signature does not hold.
    pub fn signer(&self) -> Result<Option<String>> {
        let Some(file) = self.files.get(Path::new(SIGNATURE_FILE)) else { return Ok(None) };
        let verify = || {
            let mut lines = str::from_utf8(&file.bytes).ok()?.lines().map(hex::decode);
            let (signer, signature) = (lines.next()?.ok()?, lines.next()?.ok()?);
            let key = UnparsedPublicKey::new(&ED25519, &signer);
            key.verify(self.digest().as_bytes(), &signature).ok()?;
            Some(hex::encode(signer))
        };
        verify().map(Some).context("it has been changed since it was signed")
    }

    pub fn ensure_lacks(&self, key: &Key) -> Result<()> {
        let digits = key.expose();
        for (path, file) in &self.files {
            let holds_key = String::from_utf8_lossy(&file.bytes).contains(&digits);
            ensure!(!holds_key, "{} holds the key, and would be handed out", path.display());
        }
        Ok(())
    }

    pub fn write_into(&self, folder: &Path) -> Result<()> {
        for (path, file) in &self.files {
            let path = folder.join(path);
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            fs::write(&path, &file.bytes)?;
            fs::set_permissions(&path, fs::Permissions::from_mode(file.mode()))?;
        }
        Ok(())
    }

    /// With its files in a folder of this name.
    pub fn to_zip(&self, name: &str) -> Result<Vec<u8>> {
        let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
        for (path, file) in &self.files {
            let options = SimpleFileOptions::default().unix_permissions(file.mode());
            let path = path.to_str().with_context(|| format!("{path:?} is not named in UTF-8"))?;
            zip.start_file(format!("{name}/{path}"), options)?;
            zip.write_all(&file.bytes)?;
        }
        Ok(zip.finish()?.into_inner())
    }

    fn put(&mut self, path: &str, text: String) {
        self.files.insert(path.into(), File { bytes: text.into(), is_executable: false });
    }
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

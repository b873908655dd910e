//! The installed skills, and the record of where each came from. All of it blocks.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use parlor_packs::Pack;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{Front, Source, archive::MAX_FILE_BYTES, source::ensure_signed_by};
use crate::{config::SkillsConfig, disk};

/// It lies beside the skills' folder, which commands can read, since an address may hold a password.
const RECEIPTS: &str = "sources.json";

#[derive(Clone, Serialize, Deserialize)]
struct Receipt {
    source: Source,
    signer: Option<String>,
    digest: String,
}

pub struct Installer {
    home: PathBuf,
    skills: PathBuf,
    index: Option<Url>,
    receipts: BTreeMap<String, Receipt>,
    _lock: File,
}

impl Installer {
    pub fn open(config: &SkillsConfig) -> Result<Self> {
        let skills = config.installed_dir.clone();
        let home = skills.parent().context("the data folder is the root")?.to_owned();
        fs::create_dir_all(&skills)?;
        let lock = File::open(&home)?;
        lock.lock()?;
        let receipts = match fs::read(home.join(RECEIPTS)) {
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
            json => serde_json::from_slice(&json?).context(format!("{RECEIPTS} is damaged"))?,
        };
        Ok(Self { home, skills, index: config.index.clone(), receipts, _lock: lock })
    }

    pub fn names(&self) -> Vec<String> {
        self.receipts.keys().cloned().collect()
    }

    /// The source's skills, or those of them that are named: all, or on any fault none.
    /// Returns each name with its signer.
    pub fn install(
        &mut self,
        source: &Source,
        only: &[String],
        signer: Option<&str>,
    ) -> Result<Vec<(String, Option<String>)>> {
        let packs = self.fetch(source, only)?;
        for (name, pack) in &packs {
            ensure!(!self.skills.join(name).exists(), "{name} is installed: update or remove it");
            ensure_signed_by(pack, signer).context(name.clone())?;
        }
        let put = |(name, pack): (String, Pack)| {
            self.put(&name, &pack, source)?;
            Ok((name, pack.signer()?))
        };
        packs.into_iter().map(put).collect()
    }

    /// Returns whether there was a new version. It must have the signer of the old.
    pub fn update(&mut self, name: &str) -> Result<bool> {
        let Receipt { source, signer, digest } =
            self.receipts.get(name).context("it is not installed")?.clone();
        let pack = self.fetch(&source, &[name.to_owned()])?.remove(name).context("it is gone")?;
        ensure_signed_by(&pack, signer.as_deref())?;
        if pack.digest() == digest {
            return Ok(false);
        }
        ensure!(
            !self.is_edited(name, [digest, pack.digest()]),
            "its files were edited here: move them to one of `skills_dirs`, or remove it"
        );
        self.put(name, &pack, &source).and(Ok(true))
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.receipts.remove(name).context("it is not installed")?;
        let folder = self.skills.join(name);
        if folder.exists() {
            fs::rename(folder, tempfile::tempdir_in(&self.home)?.path().join(name))?;
        }
        self.save()
    }

    /// Whether its folder holds anything but one of these versions.
    fn is_edited(&self, name: &str, digests: [String; 2]) -> bool {
        let folder = self.skills.join(name);
        let Ok(dir) = disk::open_dir(&folder) else { return folder.exists() };
        let entries = disk::leaves(&dir, Path::new(".")).len();
        !matches!(
            Pack::all_in_folder(&folder).as_deref(),
            Ok([present]) if digests.contains(&present.digest()) && present.paths().count() == entries
        )
    }

    fn fetch(&self, source: &Source, only: &[String]) -> Result<BTreeMap<String, Pack>> {
        let mut packs = BTreeMap::<_, Pack>::new();
        for pack in source.fetch(self.index.as_ref())? {
            let name = match name_of(&pack) {
                Err(_) if !only.is_empty() && !only.contains(&pack.folder) => continue,
                name => name.context(format!("{}/SKILL.md", pack.folder))?,
            };
            if only.is_empty() || only.contains(&name) {
                let differs = packs.get(&name).is_some_and(|copy| copy.digest() != pack.digest());
                ensure!(!differs, "it holds two different skills named {name}");
                packs.insert(name, pack);
            }
        }
        match only.iter().find(|name| !packs.contains_key(*name)) {
            Some(name) => bail!("it holds no skill named {name}"),
            None => Ok(packs),
        }
    }

    /// In one step, so that a running server never sees half of a skill.
    fn put(&mut self, name: &str, pack: &Pack, source: &Source) -> Result<()> {
        let scratch = tempfile::tempdir_in(&self.home)?;
        let (new, folder) = (scratch.path().join(name), self.skills.join(name));
        pack.write_into(&new)?;
        let flags = if folder.exists() { RenameFlags::EXCHANGE } else { RenameFlags::empty() };
        renameat_with(CWD, &new, CWD, &folder, flags)?;
        let receipt =
            Receipt { source: source.clone(), signer: pack.signer()?, digest: pack.digest() };
        self.receipts.insert(name.to_owned(), receipt);
        self.save()
    }

    fn save(&self) -> Result<()> {
        let json = serde_json::to_vec_pretty(&self.receipts)?;
        disk::replace(&disk::open_dir(&self.home)?, Path::new(RECEIPTS), &json, None)
    }
}

/// It fails for a skill that would not load.
pub fn name_of(pack: &Pack) -> Result<String> {
    let text = pack.main_text();
    ensure!(text.len() <= MAX_FILE_BYTES, "it is over {} KiB", MAX_FILE_BYTES >> 10);
    let name = Front::parse(&text, &pack.folder)?.0.name;
    ensure!(!name.is_empty() && !name.starts_with('.'), "it has no `name`");
    Ok(name)
}

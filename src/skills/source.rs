//! Where the operator installs skills from. All of it blocks.

use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use parlor_channel::http::{self, Proxy};
use parlor_packs::{MAX_BYTES, Pack, sha256};
use reqwest::redirect::Policy;
use serde::{Deserialize, Serialize};
use url::Url;

const ARCHIVES: [&str; 4] = [".zip", ".skill", ".tar.gz", ".tgz"];
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Folder(PathBuf),
    Archive(Url),
    Git(String),
    /// A name in the index.
    Listed(String),
}

#[derive(Deserialize)]
struct IndexEntry {
    /// Of an archive. It may be relative to the index.
    url: String,
    sha256: Option<String>,
    signer: Option<String>,
}

impl Source {
    pub fn parse(typed: &str) -> Result<Self> {
        let is_archive =
            |url: &Url| ARCHIVES.iter().any(|end| url.path().to_lowercase().ends_with(end));
        Ok(match (Path::new(typed).canonicalize(), Url::parse(typed)) {
            (Ok(path), _) if path.is_dir() => Self::Folder(path),
            (Ok(path), _) => Self::Archive(file_url(&path)?),
            (_, Ok(url)) if is_archive(&url) => Self::Archive(url),
            // Such as git@host:path, which is no URL.
            _ if typed.contains(':') => Self::Git(typed.to_owned()),
            (Err(error), _) if typed.contains(['/', '.']) => bail!("cannot open {typed}: {error}"),
            _ => Self::Listed(typed.to_owned()),
        })
    }

    pub fn fetch(&self, index: Option<&Url>) -> Result<Vec<Pack>> {
        match self {
            Self::Folder(path) => Pack::all_in_folder(path),
            Self::Archive(url) => Pack::all_in_archive(&read(url)?),
            Self::Git(address) => clone(address),
            Self::Listed(name) => {
                look_up(name, index.context("to install by name, set `skills_index`")?)
            }
        }
    }
}

fn file_url(path: &Path) -> Result<Url> {
    Url::from_file_path(path).map_err(|()| anyhow!("{} is not absolute", path.display()))
}

fn look_up(name: &str, index: &Url) -> Result<Vec<Pack>> {
    let text = String::from_utf8(read(index).context("cannot read the index")?)?;
    let mut entries: BTreeMap<String, IndexEntry> =
        serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .context("the index is invalid")?;
    let entry = entries.remove(name).with_context(|| format!("the index lists no {name}"))?;
    let url = index.join(&entry.url)?;
    ensure!(url.scheme() != "file" || index.scheme() == "file", "the index names a local file");

    let archive = read(&url)?;
    ensure!(
        entry.sha256.is_none_or(|listed| listed.eq_ignore_ascii_case(&sha256(&archive))),
        "the archive's SHA-256 is not the one in the index"
    );
    let packs = Pack::all_in_archive(&archive)?;
    packs.iter().try_for_each(|pack| ensure_signed_by(pack, entry.signer.as_deref()))?;
    Ok(packs)
}

/// With no signer named, only a signature that does not hold is refused.
pub fn ensure_signed_by(pack: &Pack, signer: Option<&str>) -> Result<()> {
    match (pack.signer()?, signer) {
        (_, None) => Ok(()),
        (Some(actual), Some(signer)) if actual.eq_ignore_ascii_case(signer) => Ok(()),
        (_, Some(signer)) => bail!("it is not signed by {signer}"),
    }
}

fn clone(address: &str) -> Result<Vec<Pack>> {
    let (scratch, name) = (tempfile::tempdir()?, Path::new(address).file_stem());
    let folder = scratch.path().join(name.context("the address names no repository")?);
    let status = Command::new("git")
        .args(["clone", "--quiet", "--depth=1", "--", address])
        .arg(&folder)
        .status()
        .context("cannot run git")?;
    ensure!(status.success(), "git could not clone it");
    Pack::all_in_folder(&folder)
}

fn read(url: &Url) -> Result<Vec<u8>> {
    let bytes = if let Some(path) = url.to_file_path().ok().filter(|_| url.scheme() == "file") {
        let mut bytes = Vec::new();
        fs::File::open(path)?.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)?;
        (bytes.len() <= MAX_BYTES).then_some(bytes)
    } else {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(download(url))?
    };
    bytes.with_context(|| format!("it is over {} MiB", MAX_BYTES >> 20))
}

/// `None` if it is too large.
async fn download(url: &Url) -> Result<Option<Vec<u8>>> {
    let client = http::builder(&Proxy::default())
        .map_err(anyhow::Error::from_boxed)?
        .redirect(Policy::default())
        .https_only(url.scheme() == "https")
        .timeout(DOWNLOAD_TIMEOUT);
    let fetch = async {
        let response = client.build()?.get(url.clone()).send().await?.error_for_status()?;
        http::read_body(response, MAX_BYTES).await
    };
    fetch.await.map_err(|error| anyhow!(http::describe(error)))
}

//! `parlor skills`. It works on the files as they are, whether or not the server is running.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use clap::Subcommand;
use parlor_channel::redact;
use parlor_packs::{Key, Pack, sha256};

use crate::{
    config::{Config, DEFAULT_PROJECT, SkillsConfig},
    skills::{self, Digests, Installer, Library, Origin, Shelf, Source},
};

#[derive(Subcommand)]
pub enum Action {
    /// Show a project's skills, and those that are off or broken
    List {
        #[arg(long, default_value = DEFAULT_PROJECT)]
        project: String,
    },
    /// Check a skill's folder, or a folder of skills
    Validate { folder: PathBuf },
    /// Install from a folder, an archive, a git address, or by name from `skills_index`
    Install {
        source: String,
        /// Take only this skill of several
        #[arg(long, value_name = "NAME")]
        only: Vec<String>,
        /// Refuse what this public key has not signed
        #[arg(long, value_name = "KEY")]
        signer: Option<String>,
    },
    /// Fetch installed skills again: all, or those named
    Update { names: Vec<String> },
    /// Delete an installed skill
    Remove { name: String },
    /// Make a zip of a skill's folder
    Pack {
        folder: PathBuf,
        /// [default: NAME.zip]
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Sign it with this key
        #[arg(long, value_name = "KEY_FILE")]
        sign: Option<PathBuf>,
        /// Seal its instructions for the holders of this key
        #[arg(long, value_name = "KEY_FILE")]
        seal: Option<PathBuf>,
    },
    /// Make a key, to sign with or to hand out as a licence
    Key { file: PathBuf },
}

pub fn run(config: &Config, action: Action) -> Result<()> {
    let installer = || Installer::open(&config.skills);
    match action {
        Action::List { project } => list(config, &project),
        Action::Validate { folder } => validate(config, &folder),
        Action::Install { source, only, signer } => {
            let source = Source::parse(&source)?;
            for (name, signer) in installer()?.install(&source, &only, signer.as_deref())? {
                let signed = signer.map_or("not signed".into(), |key| format!("signed by {key}"));
                println!("Installed {name}, {signed}.");
            }
            Ok(())
        }
        Action::Update { names } => update(installer()?, names),
        Action::Remove { name } => installer()?.remove(&name).context(name),
        Action::Pack { folder, output, sign, seal } => {
            pack(&folder, output, read_key(sign)?, read_key(seal)?)
        }
        Action::Key { file } => make_key(&file),
    }
}

fn list(config: &Config, name: &str) -> Result<()> {
    let project = config.projects.get(name).context(format!("no project is named {name}"))?;
    let scratch = tempfile::tempdir()?;
    let library = Library::new(config.skills.clone(), scratch.path().into());
    print(&library.shelf(project, &library.found_in(project)), |_| true);
    Ok(())
}

fn validate(config: &Config, folder: &Path) -> Result<()> {
    let (scratch, licences) = (tempfile::tempdir()?, config.skills.licences.clone());
    let alone = SkillsConfig { dirs: vec![existing(folder)?], licences, ..Default::default() };
    let shelf = Library::new(alone, scratch.path().into())
        .shelf(&config.projects[DEFAULT_PROJECT], &Digests::new());
    ensure!(print(&shelf, |origin| origin == Origin::Global) > 0, "it holds no skill");
    ensure!(shelf.broken.is_empty(), "{} cannot be read", shelf.broken.len());
    Ok(())
}

/// Returns how many lines that took.
fn print(shelf: &Shelf, is_wanted: impl Fn(Origin) -> bool) -> usize {
    let ready = shelf.skills().filter(|skill| is_wanted(skill.origin)).map(|skill| {
        format!("ready\t{}\t{}\t{}", skill.front.name, skill.origin, skill.front.description)
    });
    let gated = shelf
        .gated
        .iter()
        .filter(|(skill, _)| is_wanted(skill.origin))
        .map(|(skill, lack)| format!("off\t{}\t{}\t{lack}", skill.front.name, skill.origin));
    let broken =
        shelf.broken.iter().map(|(file, why)| format!("broken\t{}\t{why}", file.display()));
    let lines: Vec<_> = ready.chain(gated).chain(broken).collect();
    lines.iter().for_each(|line| println!("{line}"));
    lines.len()
}

fn update(mut installer: Installer, names: Vec<String>) -> Result<()> {
    let mut failures = 0;
    for name in if names.is_empty() { installer.names() } else { names } {
        match installer.update(&name) {
            Ok(true) => println!("Updated {name}."),
            Ok(false) => println!("{name} is up to date."),
            Err(error) => {
                eprintln!("{name}: {}", redact(format!("{error:#}")));
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} could not be updated");
    Ok(())
}

fn pack(
    folder: &Path,
    output: Option<PathBuf>,
    signing: Option<Key>,
    licence: Option<Key>,
) -> Result<()> {
    let folder = existing(folder)?;
    let Ok([mut pack]) = <[Pack; 1]>::try_from(Pack::all_in_folder(&folder)?) else {
        bail!("it holds several skills: name the folder of one");
    };
    let name = skills::name_of(&pack)?;
    let output = std::path::absolute(output.unwrap_or(format!("{name}.zip").into()))?;
    ensure!(
        !existing(output.parent().unwrap_or(&output))?.starts_with(&folder),
        "the next pack would hold this one: name an --output outside the skill's folder"
    );
    ensure!(
        signing.is_none() || signing != licence,
        "a licence is handed out: sign with another key"
    );
    signing.iter().chain(&licence).try_for_each(|key| pack.ensure_lacks(key))?;

    let text = pack.main_text();
    pack.set_main_text(licence.as_ref().map_or(Ok(text.clone()), |key| skills::seal(&text, key))?);
    skills::name_of(&pack).context("once sealed")?;
    for path in pack.paths().filter(|path| licence.is_some() && *path != Path::new("SKILL.md")) {
        println!("Not sealed: {}", path.display());
    }
    signing.map(|key| pack.sign(&key)).transpose()?;

    let zip = pack.to_zip(&name)?;
    fs::write(&output, &zip).context(format!("cannot write {}", output.display()))?;
    println!("Wrote {}, with SHA-256 {}.", output.display(), sha256(&zip));
    Ok(())
}

fn make_key(file: &Path) -> Result<()> {
    let (key, created) =
        (Key::generate()?, File::options().write(true).create_new(true).mode(0o600).open(file));
    writeln!(created.context(format!("cannot create {}", file.display()))?, "{}", key.expose())?;
    println!("Wrote {}. What it signs shows the signer {}.", file.display(), key.signer()?);
    Ok(())
}

fn read_key(file: Option<PathBuf>) -> Result<Option<Key>> {
    let read = |file: PathBuf| {
        let parse = || fs::read_to_string(&file)?.parse::<Key>();
        parse().context(file.display().to_string())
    };
    file.map(read).transpose()
}

fn existing(folder: &Path) -> Result<PathBuf> {
    folder.canonicalize().context(format!("cannot open {}", folder.display()))
}

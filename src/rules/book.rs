//! Which version of the rules is trusted.
//!
//! They steer everyone's turns, an owner's too. So they are trusted as first found, and once
//! anyone but an owner may write, a later change waits until an owner accepts it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Rules;
use crate::{
    changes::unified_diff,
    config::Project,
    skills::{Archive, Library, Shelf},
    store::{Record, Store},
};

/// Kept for each project.
#[derive(Default, Serialize, Deserialize)]
struct Trusted {
    rules: Option<Rules>,
    /// The fingerprint of the last change that an owner was told about.
    announced: String,
}

impl Record for Trusted {
    const KIND: &str = "rules";
}

/// Whether anyone but an owner has ever been allowed to write. It is never unset, as what they
/// wrote outlasts their access.
#[derive(Default, Serialize, Deserialize)]
struct OthersMayWrite(bool);

impl Record for OthersMayWrite {
    const KIND: &str = "others-may-write";
}

/// A change that waits for an owner.
pub struct Proposal {
    trusted: Rules,
    pub(super) found: Rules,
}

impl Proposal {
    /// Names exactly this change, so that an owner accepts what they saw and nothing later.
    pub fn code(&self) -> String {
        self.found.fingerprint()
    }

    pub fn diff(&self, archive: &Archive) -> String {
        let mut texts = BTreeMap::<&str, [String; 2]>::new();
        for (side, rules) in [&self.trusted, &self.found].into_iter().enumerate() {
            for (name, text) in rules.files() {
                texts.entry(name).or_default()[side] = format!("{text}\n");
            }
            let is_changed =
                |path: &&String| self.trusted.skills.get(*path) != self.found.skills.get(*path);
            for (path, digest) in rules.skills.iter().filter(|(path, _)| is_changed(path)) {
                let text = digest
                    .clone()
                    .and_then(|digest| archive.text(&digest).map_err(|error| error.to_string()));
                texts.entry(path).or_default()[side] =
                    text.unwrap_or_else(|why| format!("[{why}]\n"));
            }
        }
        texts.into_iter().map(|(name, [old, new])| unified_diff([name; 2], &old, &new)).collect()
    }
}

#[derive(Clone)]
pub struct RuleBook {
    store: Arc<dyn Store>,
    pub library: Arc<Library>,
}

impl RuleBook {
    pub fn new(store: Arc<dyn Store>, library: Library) -> Self {
        Self { store, library: Arc::new(library) }
    }

    pub async fn with_skills(&self, project: &Arc<Project>) -> Result<(Rules, Arc<Shelf>)> {
        let (rules, library, project) =
            (self.current(project).await?, self.library.clone(), project.clone());
        let shelve = move || {
            let shelf = library.shelf(&project, &rules.skills);
            (rules, shelf)
        };
        Ok(tokio::task::spawn_blocking(shelve).await?)
    }

    /// The rules to put in a prompt.
    pub async fn current(&self, project: &Arc<Project>) -> Result<Rules> {
        let proposal = self.review(project).await?;
        Ok(proposal.trusted)
    }

    pub async fn pending(&self, project: &Arc<Project>) -> Result<Option<Proposal>> {
        Ok(Some(self.review(project).await?).filter(|proposal| proposal.found != proposal.trusted))
    }

    /// Whether a change waits that no owner has been told about. It then counts as told.
    pub async fn has_news(&self, project: &Arc<Project>) -> Result<bool> {
        let Some(code) = self.pending(project).await?.map(|proposal| proposal.code()) else {
            return Ok(false);
        };
        if self.store.get::<Trusted>(&project.name).await?.announced == code {
            return Ok(false);
        }
        self.store.update(&project.name, |trusted: &mut Trusted| trusted.announced = code).await?;
        Ok(true)
    }

    pub async fn accept(&self, project: &Project, proposal: Proposal) -> Result<()> {
        self.trust(project, |rules| *rules = proposal.found).await
    }

    /// Call before anyone but an owner is allowed to write. The files as they are now, which only
    /// owners can have written, are the last to be trusted unseen.
    pub async fn guard(&self, projects: impl Iterator<Item = &Arc<Project>>) -> Result<()> {
        for project in projects {
            self.review(project).await?;
        }
        if !self.is_guarded().await? {
            self.store.update("", |OthersMayWrite(may)| *may = true).await?;
        }
        Ok(())
    }

    pub async fn is_guarded(&self) -> Result<bool> {
        Ok(self.store.get::<OthersMayWrite>("").await?.0)
    }

    /// Reads the files, and trusts them if that needs no owner.
    pub(super) async fn review(&self, project: &Arc<Project>) -> Result<Proposal> {
        let (to_read, library) = (project.clone(), self.library.clone());
        let found = tokio::task::spawn_blocking(move || Rules::read(&to_read, &library)).await?;
        match self.store.get::<Trusted>(&project.name).await?.rules {
            Some(trusted) if trusted == found || self.is_guarded().await? => {
                Ok(Proposal { trusted, found })
            }
            _ => {
                let trusted = found.clone();
                self.trust(project, |rules| *rules = trusted).await?;
                Ok(Proposal { trusted: found.clone(), found })
            }
        }
    }

    /// The versions of skills that this brings are logged, so that they can be restored.
    pub(super) async fn trust(
        &self,
        project: &Project,
        change: impl FnOnce(&mut Rules) + Send + 'static,
    ) -> Result<()> {
        let apply = |trusted: &mut Trusted| {
            let rules = trusted.rules.get_or_insert_default();
            let old = rules.skills.clone();
            change(rules);
            let skills = rules.skills.clone().into_iter();
            skills.filter(|(path, digest)| old.get(path) != Some(digest)).collect()
        };
        let new = self.store.update(&project.name, apply).await?;
        let (library, name) = (self.library.clone(), project.name.clone());
        tokio::task::spawn_blocking(move || library.archive.log(&name, new)).await?
    }
}

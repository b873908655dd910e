//! Changes to a project's skills that the server makes itself: a draft is saved, or a version restored.

use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::RuleBook;
use crate::{config::Project, disk, skills::Version};

/// New text for a skill's file in the workspace.
#[derive(Clone, Serialize, Deserialize)]
pub struct Draft {
    pub name: String,
    pub path: String,
    /// The digest of the file that it was made from. `None` if there was none.
    pub base: Option<String>,
    pub text: String,
}

impl RuleBook {
    /// For the file as it is now trusted.
    pub async fn draft(
        &self,
        project: &Arc<Project>,
        name: String,
        path: String,
        text: String,
    ) -> Result<Draft> {
        let base = self.current(project).await?.skills.remove(&path).and_then(Result::ok);
        Ok(Draft { name, path, base, text })
    }

    /// For the file as it is on disk, so that it also takes back a change that waits.
    pub async fn restoration(
        &self,
        project: &Arc<Project>,
        name: &str,
        version: &Version,
    ) -> Result<Draft> {
        let base =
            self.review(project).await?.found.skills.remove(&version.path).and_then(Result::ok);
        let text = self.library.archive.text(&version.digest)?;
        Ok(Draft { name: name.to_owned(), path: version.path.clone(), base, text })
    }

    /// Returns `false`, and writes nothing, if someone has changed the file meanwhile. Unless an
    /// owner vouches for it, it then waits like any other change.
    pub async fn save(&self, project: &Arc<Project>, draft: Draft, vouched: bool) -> Result<bool> {
        let found = self.review(project).await?.found.skills.remove(&draft.path);
        if found != draft.base.map(Ok) {
            return Ok(false);
        }
        let (library, workspace, path) =
            (self.library.clone(), project.workspace.clone(), draft.path.clone());
        let write = move || {
            disk::replace(
                &disk::open_dir(&workspace)?,
                path.as_ref(),
                draft.text.as_bytes(),
                None,
            )?;
            library.archive.keep(&draft.text)
        };
        let digest = spawn_blocking(write).await??;
        if vouched {
            self.trust(project, |rules| drop(rules.skills.insert(draft.path, Ok(digest)))).await?;
        }
        Ok(true)
    }
}

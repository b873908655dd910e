use std::time::Duration;

use similar::TextDiff;

use super::{Task, Version};

const MAX_BYTES: usize = 2 << 20;
/// Comparing takes many times a file's size in memory.
const MAX_COMPARED_BYTES: usize = 1 << 20;
/// After this, the diff of a file is still right, and may be longer than it need be.
const PATIENCE: Duration = Duration::from_millis(200);

impl Task {
    /// In the unified format.
    pub fn diff(&self) -> String {
        let (vault, mut diff) = (self.vault(), String::new());
        let text = |version: &Version| {
            let text = String::from_utf8(vault.content(version).ok()?).ok();
            text.filter(|text| text.len() <= MAX_COMPARED_BYTES && !text.contains('\0'))
        };
        for (path, change) in self.files() {
            if diff.len() > MAX_BYTES {
                return diff + "…\n";
            }
            let after = change.after.as_ref().unwrap_or(&Version::NotKept);
            let [old_name, new_name] =
                [("a", &change.before), ("b", after)].map(|(side, version)| match version {
                    Version::Absent => "/dev/null".to_owned(),
                    _ => format!("{side}/{}", path.display()),
                });
            diff += &match (text(&change.before), text(after)) {
                (Some(old), Some(new)) if old != new => {
                    let lines = TextDiff::configure().timeout(PATIENCE).diff_lines(&old, &new);
                    lines.unified_diff().header(&old_name, &new_name).to_string()
                }
                _ => format!("Files {old_name} and {new_name} differ\n"),
            };
        }
        diff
    }
}

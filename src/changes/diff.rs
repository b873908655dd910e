use super::{Task, Version};

const MAX_BYTES: usize = 2 << 20;
/// Comparing can take time in the square of this.
const MAX_COMPARED_LINES: usize = 10_000;

pub fn unified_diff([old_name, new_name]: [&str; 2], old: &str, new: &str) -> String {
    if old == new {
        return String::new();
    }
    let mut options = diffy::DiffOptions::new();
    options.set_original_filename(old_name.to_owned()).set_modified_filename(new_name.to_owned());
    options.create_patch(old, new).to_string()
}

impl Task {
    /// In the unified format.
    pub fn diff(&self) -> String {
        let (vault, mut diff) = (self.vault(), String::new());
        let text = |version: &Version| {
            let text = String::from_utf8(vault.content(version).ok()?).ok();
            text.filter(|text| {
                text.len() <= MAX_BYTES
                    && text.lines().count() <= MAX_COMPARED_LINES
                    && !text.contains('\0')
            })
        };
        for (path, change) in self.files() {
            if diff.len() > MAX_BYTES {
                return diff + "…\n";
            }
            let after = change.after().unwrap_or(&Version::Unknown);
            let [old_name, new_name] =
                [("a", &change.before), ("b", after)].map(|(side, version)| match version {
                    Version::Absent => "/dev/null".to_owned(),
                    _ => format!("{side}/{}", path.display()),
                });
            diff += &match (text(&change.before), text(after)) {
                (Some(old), Some(new)) if old != new => {
                    unified_diff([&old_name, &new_name], &old, &new)
                }
                _ => format!("Files {old_name} and {new_name} differ\n"),
            };
        }
        diff
    }
}

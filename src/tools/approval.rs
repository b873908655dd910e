//! Spots commands whose effects leave the sandbox for good. It guards against a model's haste, and
//! is no boundary: a script can hide any command.

/// Whether some part of the command line starts one of these, such as `git push`.
pub fn is_listed(command: &str, listed: &[String]) -> bool {
    let command = command.replace("\\\n", " ");
    command.split([';', '|', '&', '\n', '(', ')', '`']).any(|part| {
        let words: Vec<_> =
            part.split_whitespace().map(|word| word.trim_matches(['"', '\''])).collect();
        listed.iter().any(|entry| (0..words.len()).any(|start| starts(&words[start..], entry)))
    })
}

/// Options, and what may be their values, can stand between the words.
fn starts(words: &[&str], entry: &str) -> bool {
    let mut wanted = entry.split_whitespace().peekable();
    if words[0].rsplit('/').next() != wanted.next() {
        return false;
    }
    for pair in words.windows(2).take(32) {
        if wanted.next_if_eq(&pair[1]).is_none()
            && !pair.iter().any(|word| word.starts_with(['-', '+']))
        {
            break;
        }
    }
    wanted.peek().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listed_command_is_found_wherever_it_stands() {
        for (command, expected) in [
            ("git push", true),
            ("make && A=1 /usr/bin/git -C a --no-pager push -f", true),
            ("bash -c 'git push origin'", true),
            ("echo $(git \\\n push)", true),
            ("git stash push", false),
            ("git commit -m push", false),
            ("git status; echo push", false),
        ] {
            assert_eq!(is_listed(command, &["git push".into()]), expected, "{command}");
        }
    }
}

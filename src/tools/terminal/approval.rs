//! Spots commands whose effects leave the sandbox for good. It guards against a model's haste, and
//! is no boundary: a script can hide any command.

/// Whether some part of the command line starts one of these, such as `git push` or `mvn * deploy`.
pub fn is_listed(command: &str, listed: &[String]) -> bool {
    let command = command.replace("\\\n", " ");
    // What is in quotes may be a command, or one word.
    let quotes_as_words = command.split(['"', '\'']).step_by(2).collect::<Vec<_>>().join("_");
    let may_run_text = ["sh -", "eval ", "ssh ", "$(", "`", "system(", "subprocess"]
        .iter()
        .any(|sign| command.contains(sign));
    let readings = [Some(quotes_as_words), may_run_text.then(|| command.replace(['"', '\''], ""))];
    readings
        .iter()
        .flatten()
        .flat_map(|reading| reading.split([';', '|', '&', '\n', '(', ')', '`', '<', '>']))
        .any(|part| {
            let words: Vec<_> = part.split_whitespace().collect();
            listed.iter().any(|entry| (0..words.len()).any(|start| starts(&words[start..], entry)))
        })
}

/// Options, and what may be their values, can stand between the words. After a `*`, anything can.
fn starts(words: &[&str], entry: &str) -> bool {
    let mut wanted = entry.split_whitespace().peekable();
    if words[0].rsplit('/').next() != wanted.next() {
        return false;
    }
    let mut is_loose = false;
    for pair in words.windows(2).take(32) {
        is_loose |= wanted.next_if_eq(&"*").is_some();
        let is_option = pair.iter().any(|word| word.starts_with(['-', '+']));
        if wanted.next_if_eq(&pair[1]).is_none() && !is_option && !is_loose {
            break;
        }
    }
    wanted.all(|word| word == "*")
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
            ("git -C \"my repo\" push>/dev/null", true),
            ("mvn clean deploy", true),
            ("mvn clean install", false),
            ("git stash push", false),
            ("grep -rn \"git push\" .", false),
            ("git commit -m push", false),
            ("git status; echo push", false),
        ] {
            assert_eq!(
                is_listed(command, &["git push".into(), "mvn * deploy".into()]),
                expected,
                "{command}"
            );
        }
    }
}

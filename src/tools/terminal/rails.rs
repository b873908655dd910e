//! Rails against accidents. They are shell functions, so they act on what is really run, and never
//! on text that only looks like it. The sandbox is the boundary.

use crate::sandbox::quote;

const SUDO: &str = r#"sudo() { echo "sudo is refused: commands run with no privileges. Install into the workspace or ~, or ask an owner." >&2; return 1; }"#;
const HOLD: &str = r#"_hold() { set -- "$TMPDIR/download-$$.sh"; cat > "$1"; echo "Not run: a downloaded script is to be read first. It is in $1" >&2; return 1; }"#;

/// Each stands in for a shell that is handed a download in one way.
const BY_PIPE: &str =
    r#"if [ -p /dev/stdin ] && [ "${1-}" != -c ] && [ ! -f "${1-}" ]; then _hold; return; fi"#;
const BY_ARGUMENT: &str = r#"case "${1-}" in -c) printf %s "$2" | _hold; return;; /dev/fd/*) _hold < "$1"; return;; esac"#;

pub fn script(command: &str) -> String {
    let joined =
        command.replace("\\\n", " ").replace("|\n", "| ").replace("&&", ";").replace("||", ";");
    let guards = joined.split([';', '\n']).filter_map(guard).collect::<Vec<_>>().join("\n");
    format!("{SUDO}\n{HOLD}\n{guards}\neval {}", quote(command))
}

/// For a pipeline that hands a download to a shell.
fn guard(pipeline: &str) -> Option<String> {
    let download =
        ["curl ", "wget "].into_iter().filter_map(|program| pipeline.find(program)).min()?;
    let (before, after) = pipeline.split_at(download);
    let is_shell = |word: &&str| {
        ["sh", "bash", "zsh", "dash"]
            .contains(&word.trim_start_matches("/usr").trim_start_matches("/bin/"))
    };
    let program = |stage| {
        str::split(stage, [' ', '\t', ')', '&'])
            .find(|word| !word.is_empty() && !word.contains('='))
    };
    let piped =
        after.split('|').skip(1).filter_map(program).find(is_shell).map(|shell| (shell, BY_PIPE));
    let substituted =
        before.strip_suffix("$(").or(before.strip_suffix("<(")).and_then(program).filter(is_shell);
    let (shell, check) = piped.or(substituted.map(|shell| (shell, BY_ARGUMENT)))?;
    Some(format!("{shell}() {{ {check}; command {shell} \"$@\"; }}"))
}

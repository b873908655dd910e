//! Rails against accidents. They are shell functions, so they act on what is really run, and never
//! on text that only looks like it. The sandbox is the boundary.

const SUDO: &str = r#"sudo() { echo "sudo is refused: commands run with no privileges. Install into the workspace or ~, or ask an owner." >&2; return 1; }; "#;

/// Stands in for a shell that would read its script from a pipe.
const REVIEW: &str = r#"() { if [ -p /dev/stdin ] && case "${1--}" in -c) false;; -*) true;; *) false;; esac; then set -- "$TMPDIR/download-$$.sh"; cat > "$1"; echo "Not run: a downloaded script is to be read first. It is in $1" >&2; return 1; fi; command SHELL "$@"; }; "#;

/// All on the command's first line, so that the shell's line numbers stay right.
pub fn script(command: &str) -> String {
    let guards = shells_fed_by_downloads(command)
        .map(|shell| shell.to_owned() + &REVIEW.replace("SHELL", shell));
    format!("{SUDO}{}{command}", guards.collect::<String>())
}

fn shells_fed_by_downloads(command: &str) -> impl Iterator<Item = &str> {
    let after_download =
        ["curl ", "wget "].into_iter().filter_map(|program| command.find(program)).min();
    let stages = command[after_download.unwrap_or(command.len())..].split('|').skip(1);
    let programs = stages.filter_map(|stage| {
        stage
            .split([' ', '\t', '\n', '\\', ';', ')', '&'])
            .find(|word| !word.is_empty() && !word.contains('='))
    });
    programs.filter(|program| {
        ["sh", "bash", "zsh", "dash"]
            .contains(&program.trim_start_matches("/usr").trim_start_matches("/bin/"))
    })
}
